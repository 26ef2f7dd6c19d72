//! Macros that declare C types and constants together with a test against the C header.

/// Declares structures and unions with the C layout, and a test of their sizes and offsets.
///
/// The C type is `struct NAME` or `union NAME` unless `as "TYPE"` gives another. A field marked
/// `@newer` is absent from the oldest supported headers. Every type must be valid when zeroed.
macro_rules! c_types {
    (
        $header:literal;
        $(
            $(#[$attribute:meta])*
            $kind:ident $name:ident $(as $c_type:literal)? {
                $($(@$newer:ident)? $field:ident: $type:ty),* $(,)?
            }
        )*
    ) => {
        $(
            $(#[$attribute])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            #[allow(non_camel_case_types, non_snake_case)]
            pub $kind $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are integers and nullable pointers.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[test]
        fn types_are_laid_out_as_in_the_c_header() {
            use $crate::layout::{Field, Type};
            $crate::layout::check_types($header, &[$(Type {
                name: [$($c_type,)? concat!(stringify!($kind), " ", stringify!($name))][0],
                size: size_of::<$name>(),
                fields: &[$(Field {
                    name: stringify!($field),
                    offset: std::mem::offset_of!($name, $field),
                    size: size_of::<$type>(),
                    newer: !stringify!($($newer)?).is_empty(),
                }),*],
            }),*]);
        }
    };
}

/// Declares constants in groups of one type, and a test of their values.
///
/// A constant marked `@newer` is absent from the oldest supported headers.
macro_rules! c_constants {
    ($header:literal; $($type:ty { $($(@$newer:ident)? $name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[test]
        fn constants_have_the_values_in_the_c_header() {
            $crate::layout::check_constants($header, &[$($($crate::layout::Constant {
                name: stringify!($name),
                value: $name as i64,
                newer: !stringify!($($newer)?).is_empty(),
            },)*)*]);
        }
    };
}
