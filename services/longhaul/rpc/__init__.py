"""The broker: carries reverse calls to the product, and its responses back."""
