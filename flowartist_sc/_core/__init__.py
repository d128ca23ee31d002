"""The method, on arrays: nothing here knows AnnData or draws."""
