"""The only code that knows layer names, other tools' habits and the stored format."""
