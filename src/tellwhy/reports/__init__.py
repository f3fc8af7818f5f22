"""Single-file HTML pages that open offline: audit reports and drawn explanations."""
