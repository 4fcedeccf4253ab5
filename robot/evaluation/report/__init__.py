"""A static page that shows why the arm did what it did."""
