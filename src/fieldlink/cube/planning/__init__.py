"""Selection of the grid, calendar and bands when a cube is opened."""
