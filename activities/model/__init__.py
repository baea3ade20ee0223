"""The values that workflows, activities and commands exchange. Nothing here calls a service."""
