"""Types and limits that the other subpackages share."""
