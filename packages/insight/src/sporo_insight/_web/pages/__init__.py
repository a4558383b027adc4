"""One module for each page. Its `render` takes a View and gives a Page."""
