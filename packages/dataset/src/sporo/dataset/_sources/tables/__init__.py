"""CSV files. What is plain from a file is read with no option; what is in doubt is an error that names the option."""
