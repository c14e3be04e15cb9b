//! Schemas for the fields that are stored as text and read into a narrower type. The API server must refuse what
//! the type cannot hold, or it would store an object that the operator cannot read.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
const GROUP: &str = "[0-9a-fA-F]{1,4}";

fn ipv4() -> String {
    format!(r"({OCTET}\.){{3}}{OCTET}")
}

/// Eight groups, or up to seven around `::`. The form that ends in an IPv4 address is left out.
fn ipv6() -> String {
    let groups = |most: usize| match most {
        0 => String::new(),
        _ => format!("({GROUP}(:{GROUP}){{0,{}}})?", most - 1),
    };
    let shortened = (0..=7).map(|before| format!("{}::{}", groups(before), groups(7 - before)));
    format!("({GROUP}(:{GROUP}){{7}}|{})", shortened.collect::<Vec<_>>().join("|"))
}

fn address() -> String {
    format!("^({}|{})$", ipv4(), ipv6())
}

fn address_range() -> String {
    format!("^({}/(3[0-2]|[12]?[0-9])|{}/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))$", ipv4(), ipv6())
}

macro_rules! text_schema {
    ($(#[$doc:meta])* $name:ident: $pattern:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": $pattern})
            }
        }
    };
}

text_schema! {
    /// For an `IpAddr`.
    Address: address()
}

text_schema! {
    /// For an `IpNet`.
    AddressRange: address_range()
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use ipnet::IpNet;
    use regex_lite::Regex;

    use super::*;

    #[test]
    fn whatever_a_pattern_accepts_can_be_read() {
        let [address, range] = [address(), address_range()].map(|pattern| Regex::new(&pattern).unwrap());
        let pieces =
            ["0", "1", "25", "255", "256", "01", "fe80", "12345", ".", ".", ":", ":", "::", "/", "/8", "/33"];
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(0), 0);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert!(!address.is_match(&text) || text.parse::<IpAddr>().is_ok(), "{text}");
            assert!(!range.is_match(&text) || text.parse::<IpNet>().is_ok(), "{text}");
            accepted += usize::from(address.is_match(&text) || range.is_match(&text));
        }
        assert!(accepted > 100, "only {accepted} texts were accepted");
    }

    #[test]
    fn whatever_is_written_is_accepted() {
        let range = Regex::new(&address_range()).unwrap();
        for text in ["0.0.0.0/32", "192.0.2.0/24", "::/0", "2001:db8::/32", "1:2:3:4:5:6:7:8/128", "1::8/64"]
        {
            assert!(range.is_match(&text.parse::<IpNet>().unwrap().to_string()), "{text}");
        }
        assert!(!range.is_match("192.0.2.7"));
    }
}
