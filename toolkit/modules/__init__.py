"""`Module` and `Loss`, and the cost that gradient calls differentiate."""
