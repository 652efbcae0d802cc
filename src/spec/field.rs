//! The types that a field of the spec can have.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use super::error::SpecError;
use super::profile::Profile;
use super::written::{Written, WrittenField};
use crate::text::yaml::Node;
use crate::value::{FileMode, FileOwner, Host, Lifetime, Name, TokenUri, Url, ValueError};
use crate::x509::write::NameConstraint;
use crate::x509::{KeyAlgorithm, Role, UriName};

/// A value that is read from a spec and written back. `read` undoes `write`.
pub(crate) trait Field: Sized {
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError>;

    fn write(&self) -> Written;
}

/// Reads a single value through its `FromStr`.
pub(crate) fn parsed<T: FromStr<Err = ValueError>>(node: &Node) -> Result<T, SpecError> {
    T::from_str(node.word()?).map_err(|error| SpecError::at(node, error))
}

macro_rules! fields_as_text {
    ($($type:ty),+) => {$(
        impl Field for $type {
            fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
                parsed(node)
            }

            fn write(&self) -> Written {
                Written::text(self)
            }
        }
    )+};
}

fields_as_text!(
    FileMode,
    FileOwner,
    Host,
    KeyAlgorithm,
    Name,
    NameConstraint,
    Role,
    TokenUri,
    UriName,
    Url
);

/// Declares an enum whose variants are words of the spec.
macro_rules! words {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident as $kind:literal {
            $($(#[$doc:meta])* $variant:ident = $word:literal,)+
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$doc])* $variant,)+
        }

        const _: () = {
            use $crate::spec::error::SpecError;
            use $crate::spec::field::Field;
            use $crate::spec::profile::Profile;
            use $crate::spec::written::Written;

            impl $name {
                const ALL: &[Self] = &[$(Self::$variant),+];

                fn word(self) -> &'static str {
                    match self {
                        $(Self::$variant => $word,)+
                    }
                }
            }

            impl std::fmt::Display for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.pad(self.word())
                }
            }

            impl Field for $name {
                fn read(node: &$crate::text::yaml::Node, _: &Profile) -> Result<Self, SpecError> {
                    $crate::value::choose($kind, node.word()?, Self::ALL)
                        .map_err(|error| SpecError::at(node, error))
                }

                fn write(&self) -> Written {
                    Written::text(self)
                }
            }
        };
    };
}
pub(crate) use words;

pub(super) fn write_map(map: &BTreeMap<String, impl Field>) -> Written {
    let fields = map
        .iter()
        .map(|(key, value)| WrittenField::new(key, value.write()));
    Written::Map(fields.collect())
}

impl Field for Lifetime {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        let lifetime: Self = parsed(node)?;
        if lifetime.duration().is_zero() {
            return Err(node.expected("a validity above zero").into());
        }
        Ok(lifetime)
    }

    fn write(&self) -> Written {
        Written::text(self)
    }
}

impl Field for String {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        Ok(node.word()?.to_owned())
    }

    fn write(&self) -> Written {
        Written::text(self)
    }
}

impl Field for bool {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        Ok(node.boolean()?)
    }

    fn write(&self) -> Written {
        Written::Flag(*self)
    }
}

impl Field for PathBuf {
    fn read(node: &Node, _: &Profile) -> Result<Self, SpecError> {
        let expected = match node.word()? {
            "" => "a path",
            path if path.starts_with("~/") => "a path without `~`, which only a shell expands",
            path => return Ok(path.into()),
        };
        Err(node.expected(expected).into())
    }

    fn write(&self) -> Written {
        Written::text(self.display())
    }
}

impl<T: Field> Field for Option<T> {
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError> {
        T::read(node, profile).map(Some)
    }

    fn write(&self) -> Written {
        self.as_ref().map_or(Written::Null, T::write)
    }
}

impl<T: Field> Field for Vec<T> {
    /// A single value stands for a list of one.
    fn read(node: &Node, profile: &Profile) -> Result<Self, SpecError> {
        let items = match node.text() {
            Some(_) => std::slice::from_ref(node),
            None => node.list()?,
        };
        items.iter().map(|item| T::read(item, profile)).collect()
    }

    fn write(&self) -> Written {
        Written::List(self.iter().map(T::write).collect())
    }
}
