//! Pi by the rectangle rule, on a Jinni grid.
