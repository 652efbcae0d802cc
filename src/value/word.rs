//! Reading a value from one word, and saying why a word will not do.

use crate::text::{hide_secrets, printable};

/// A word is not a valid host, name, URL, lifetime, time or choice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct ValueError(pub(crate) String);

impl ValueError {
    pub(crate) fn new(kind: &str, text: &str, reason: impl std::fmt::Display) -> Self {
        Self(format!(
            "`{:.80}` is not a valid {kind}: {reason}",
            hide_secrets(text)
        ))
    }
}

/// Finds the choice that is spelt `text`, ignoring case, `-` and `_`.
pub(crate) fn choose<T: Copy + std::fmt::Display>(
    kind: &'static str,
    text: &str,
    choices: &[T],
) -> Result<T, ValueError> {
    let fold = |word: &str| word.trim().to_lowercase().replace(['-', '_'], "");
    let wanted = fold(text);
    let found = choices.iter().find(|c| fold(&c.to_string()) == wanted);
    found.copied().ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(T::to_string).collect();
        ValueError::new(kind, text, format!("use one of {}", names.join(", ")))
    })
}

/// Implements serde's traits through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty $(, one of $words:expr)?) => {
        #[cfg(feature = "schemars")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string" $(, "enum": $words)?})
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize<'de>>::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Implements `FromStr` and serde's traits for an enum that derives `Display` and `VariantArray`.
macro_rules! one_word_of {
    ($type:ty, $kind:literal) => {
        impl std::str::FromStr for $type {
            type Err = $crate::value::ValueError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::value::choose($kind, text, <Self as strum::VariantArray>::VARIANTS)
            }
        }

        $crate::value::serde_as_text!($type, one of <$type as strum::VariantArray>::VARIANTS);
    };
}
pub(crate) use one_word_of;
