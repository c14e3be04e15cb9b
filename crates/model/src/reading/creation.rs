//! Defaults for the options that are fixed once an instance exists.

use super::{Annotations, settings::role_value};
use crate::{
    Exposure,
    options::{Mutability, PORTABLE, Role, Table},
};

/// Those of a provider's `defaults` that an instance cannot follow once it exists. A Service keeps the ones
/// that it was created with, so that an edit to the provider affects new Services only.
///
/// A Service that asks for a private address in another vendor's words gets one here too: a public address
/// cannot be taken back.
pub fn creation_defaults(
    table: &Table,
    other_vendors: &[Table],
    defaults: &Annotations,
    service: &Annotations,
) -> Annotations {
    let mut fixed = defaults.clone();
    fixed.retain(|key, _| is_fixed(table, key));
    if service.iter().any(|(key, value)| is_foreign_wish_for_privacy(table, other_vendors, key, value)) {
        default_to_exposure(table, &mut fixed, Exposure::Private);
    }
    fixed
}

pub fn default_to_exposure(table: &Table, defaults: &mut Annotations, exposure: Exposure) {
    defaults.retain(|key, _| !table.rows_for(key).any(|row| row.role() == Some(Role::Exposure)));
    defaults.insert(PORTABLE.key("exposure"), exposure.name().into());
}

pub(super) fn is_fixed(table: &Table, key: &str) -> bool {
    table.rows_for(key).chain(PORTABLE.rows_for(key)).any(|row| row.mutability == Mutability::Immutable)
}

/// Whether the key is one of another vendor's, and none of this provider's.
pub(super) fn is_foreign(table: &Table, other: &Table, key: &str) -> bool {
    let knows_it = |table: &Table| table.suffix(key).is_some() || table.rows_for(key).next().is_some();
    knows_it(other) && !knows_it(table)
}

/// Whether the annotation is another vendor's way to ask for a private address. An invalid value counts too,
/// since only a clear "public" should expose a Service.
pub(super) fn is_foreign_wish_for_privacy(
    table: &Table,
    other_vendors: &[Table],
    key: &str,
    value: &str,
) -> bool {
    let rows =
        other_vendors.iter().filter(|other| is_foreign(table, other, key)).flat_map(|it| it.rows_for(key));
    let mut exposures = rows.filter(|row| row.role() == Some(Role::Exposure));
    !value.trim().is_empty() && exposures.any(|row| role_value(row, value).as_deref() != Some("public"))
}
