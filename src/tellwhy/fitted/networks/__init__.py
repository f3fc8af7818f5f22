"""The networks for each kind of data. Each kind's folder has a ``factory.py`` that builds them."""
