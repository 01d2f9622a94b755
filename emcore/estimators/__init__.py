"""The scikit-learn-style classes, and the checks on what users pass to them."""
