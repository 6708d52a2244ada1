"""A session's credentials and sign-ins on its worker, and the masking of them."""
