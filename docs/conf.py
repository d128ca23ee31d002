"""Build the site from the repository's root: `sphinx-build -W -c docs . site`."""

from importlib import metadata

project, release = "flowartist_sc", metadata.version("flowartist-sc")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst", "notebooks/*.md", "notebooks/*.ipynb"]
html_theme, html_title, html_show_copyright = "furo", project, False

myst_heading_anchors = 3
nb_execution_mode = "off"  # they are stored with their outputs, and CI runs them
default_role = "literal"
autodoc_typehints = "none"
autodoc_default_options = {"members": True}
napoleon_custom_sections = ["Returns"]  # prose, as in scanpy
napoleon_use_param = False
