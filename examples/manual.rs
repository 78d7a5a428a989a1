//! Compiles the samples in the SDK's pages of the manual.

#[cfg(doctest)]
#[doc = include_str!("../docs/data.md")]
struct Data;

#[cfg(doctest)]
#[doc = include_str!("../docs/groups.md")]
struct Groups;

#[cfg(doctest)]
#[doc = include_str!("../docs/models.md")]
struct Models;

#[cfg(doctest)]
#[doc = include_str!("../docs/services.md")]
struct Services;

#[cfg(doctest)]
#[doc = include_str!("../docs/shortcuts.md")]
struct Shortcuts;
