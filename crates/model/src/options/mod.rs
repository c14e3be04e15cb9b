//! Options are data. Parsing, the diff, `explain`, the admission policy and the reference docs all
//! come from each provider's [`Table`].

mod kind;
mod portable;
mod row;
mod table;

use std::collections::BTreeMap;

pub use kind::{Kind, items, pairs};
pub use portable::{NOT_PER_PORT, PORT_KEY_INFIX, PORTABLE};
pub use row::{Mutability, Part, Role, Row, Scope};
pub use table::Table;

/// Canonical values by option name.
pub type Options = BTreeMap<String, String>;

pub type Tags = BTreeMap<String, String>;
