//! A Jinni node: lookup, broker and compute behind one port.
