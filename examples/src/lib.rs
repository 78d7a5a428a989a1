//! Short programs for each way of using a Jinni grid.
