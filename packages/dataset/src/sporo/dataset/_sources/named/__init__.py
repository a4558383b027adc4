"""Public data sets, each read in the layout that its makers publish. Nothing is downloaded."""
