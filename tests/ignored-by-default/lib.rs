//! The `#[test]` attribute of tests/kernel, which adds `#[ignore]`.
//!
//! Those tests need namespaces, which a package builder may not allow. Rust's harness cannot skip a
//! test once it has started, so the only way to report one as not run is to ignore it beforehand.

use proc_macro::{TokenStream, TokenTree};

#[proc_macro_attribute]
pub fn test(_arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut attributes = String::from("#[::core::prelude::v1::test]");
    if !function.clone().into_iter().any(is_ignore_attribute) {
        attributes += r#"#[ignore = "in the kernel suite, which scripts/test runs"]"#;
    }
    let mut output: TokenStream = attributes.parse().expect("the attributes are valid Rust");
    output.extend(function);
    output
}

fn is_ignore_attribute(token: TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.to_string().starts_with("[ignore"))
}
