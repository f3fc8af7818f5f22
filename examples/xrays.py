"""Read chest X-rays from a tenth of each image, draw the evidence, and audit it.

    python examples/xrays.py MANIFEST.csv [EPOCHS]

The manifest has the columns image (a path), finding, patient, and split (train, val or test).
"""

import sys

import tellwhy

manifest, epochs = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
columns = {"image": "image", "target": "finding", "group": "patient", "split": "split"}

model = tellwhy.fit(manifest, keep="10%", epochs=epochs, checkpoints="xrays.checkpoints", **columns)
model.save("xrays.tellwhy")

explanations = model.explain(manifest)
print(explanations[0]["prediction"], [patch["box"] for patch in explanations[0]["evidence"]])
explanations.save("xrays.html")

audit = tellwhy.audit(manifest, model, epochs=epochs, checkpoints="xrays.checkpoints")
audit.save("xrays-audit")
print(audit)
