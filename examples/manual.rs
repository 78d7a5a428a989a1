//! Makes doctests of the Rust in the manual. A test fails if a page that has any is missing here.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/data.md")]
struct Data;

#[cfg(doctest)]
#[doc = include_str!("../docs/groups.md")]
struct Groups;

#[cfg(doctest)]
#[doc = include_str!("../docs/image.md")]
struct Image;

#[cfg(doctest)]
#[doc = include_str!("../docs/models.md")]
struct Models;

#[cfg(doctest)]
#[doc = include_str!("../docs/placement.md")]
struct Placement;

#[cfg(doctest)]
#[doc = include_str!("../docs/run.md")]
struct Run;

#[cfg(doctest)]
#[doc = include_str!("../docs/services.md")]
struct Services;

#[cfg(doctest)]
#[doc = include_str!("../docs/shortcuts.md")]
struct Shortcuts;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct Testing;
