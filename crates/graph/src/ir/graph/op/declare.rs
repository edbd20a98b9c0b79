//! The macro that declares the options of an operation.

/// Declares a struct of options with public fields, `new`, `Default`, and a setter for each field.
///
/// A field is written `name: Type = default`. Its setter has the same name and takes `Type`, unless
/// `=> Argument` follows to give a type that converts into it.
macro_rules! options {
    (
        $(#[$doc:meta])*
        $name:ident {
            $(
                $(#[$field_doc:meta])*
                $field:ident: $type:ty = $default:expr $(=> $argument:ty)?,
            )*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$field_doc])*
                pub $field: $type,
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            /// The default options.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$field_doc])*
                #[must_use]
                pub fn $field(mut self, $field: options!(@argument $type $(=> $argument)?)) -> Self {
                    self.$field = $field.into();
                    self
                }
            )*
        }
    };

    // The type that a setter takes.
    (@argument $type:ty) => { $type };
    (@argument $type:ty => $argument:ty) => { $argument };
}

pub(super) use options;
