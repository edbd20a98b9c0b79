//! Parses a source file with `syn`.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// Parses a file, and panics with its name if that fails.
pub(super) fn parse_file(file: &Path) -> syn::File {
    let name = file.display();
    let source = fs::read_to_string(file).unwrap_or_else(|error| panic!("{name}: {error}"));
    let tokens = source.parse().unwrap_or_else(|error| panic!("{name}: {error}"));
    syn::parse2(parenthesize_open_ranges(tokens)).unwrap_or_else(|error| {
        let line = error.span().start().line;
        panic!("{name}:{line}: {error}")
    })
}

/// Rewrites `[..=8, 4..]` as `[(..=8), (4..)]`. The compiler takes both as slice patterns, but `syn`
/// takes only the second.
fn parenthesize_open_ranges(tokens: TokenStream) -> TokenStream {
    let mut rewritten: Vec<TokenTree> = Vec::new();
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            let mut contents = parenthesize_open_ranges(group.stream());
            if group.delimiter() == Delimiter::Bracket {
                contents = parenthesize_elements(contents);
            }
            rewritten.push(Group::new(group.delimiter(), contents).into());
        } else {
            rewritten.push(token);
        }
    }
    rewritten.into_iter().collect()
}

/// Puts parentheses round those elements of a comma-separated list that are open ranges.
fn parenthesize_elements(list: TokenStream) -> TokenStream {
    let tokens: Vec<_> = list.into_iter().collect();
    let mut rewritten = TokenStream::new();
    for element_and_comma in tokens.split_inclusive(|token| is_punctuation(token, ',')) {
        let comma = element_and_comma.iter().position(|token| is_punctuation(token, ','));
        let (element, comma) = element_and_comma.split_at(comma.unwrap_or(element_and_comma.len()));

        let element_tokens = element.iter().cloned().collect();
        if is_open_range(element) {
            rewritten.extend([TokenTree::from(Group::new(Delimiter::Parenthesis, element_tokens))]);
        } else {
            rewritten.extend([element_tokens]);
        }
        rewritten.extend(comma.iter().cloned());
    }
    rewritten
}

fn is_open_range(element: &[TokenTree]) -> bool {
    let [first, _, .., last] = element else { return false };
    let lacks_one_end = is_punctuation(first, '.') != is_punctuation(last, '.');
    // Neither `rest @ ..` nor `[..8; 2]` is a range.
    let is_more_than_a_range =
        element.iter().any(|token| is_punctuation(token, '@') || is_punctuation(token, ';'));
    lacks_one_end && !is_more_than_a_range
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == character)
}
