"""What the rigid body shows: foot forces, outside forces, slip and offsets. docs/rigid-body.md gives the method."""
