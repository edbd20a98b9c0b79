//! Reads a crate's modules: the names that each declares, and the paths that it mentions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Lit, Meta, UseTree, Visibility};

use super::syntax::parse_file;

/// An index into the list of a crate's modules.
pub(super) type ModuleId = usize;

/// The crate's root module.
pub(super) const ROOT: ModuleId = 0;

/// One module, whether it is a file or inline.
#[derive(Default)]
pub(super) struct Module {
    pub(super) parent: Option<ModuleId>,
    /// The file that holds this module.
    pub(super) file: PathBuf,
    /// The module path of that file, which is empty for the crate's root.
    pub(super) file_module: Vec<String>,
    /// The items and named imports, including those inside functions.
    pub(super) declarations: Vec<Declaration>,
    pub(super) globs: Vec<Glob>,
    /// The paths in code, in macro arguments and in named imports.
    pub(super) mentions: Vec<Mention>,
    /// The names of local variables and parameters.
    pub(super) variables: BTreeSet<String>,
}

/// A name that a module defines or imports.
pub(super) struct Declaration {
    pub(super) name: String,
    pub(super) is_private: bool,
    pub(super) kind: DeclarationKind,
}

pub(super) enum DeclarationKind {
    Module(ModuleId),
    /// Any other item. An exported macro is declared in the root, wherever it is defined.
    Item {
        defined_in: ModuleId,
    },
    Import {
        path: Vec<String>,
    },
}

/// A `use path::*`.
pub(super) struct Glob {
    pub(super) path: Vec<String>,
    pub(super) is_private: bool,
    pub(super) line: usize,
}

/// A path as it is written in the source.
pub(super) struct Mention {
    pub(super) path: Vec<String>,
    /// Whether the path is in a `use` declaration, the only place where it can end in a module.
    pub(super) is_use: bool,
    pub(super) line: usize,
}

/// Reads all modules of the crate whose root is `root_file`, except those that only tests compile.
pub(super) fn read_crate(root_file: &Path) -> Vec<Module> {
    let mut modules = vec![Module { file: root_file.to_owned(), ..Module::default() }];
    let mut reader = Reader { modules: &mut modules, id: ROOT, folder: folder_of(root_file) };
    reader.visit_file(&parse_file(root_file));
    modules
}

/// Fills in one module while it visits that module's syntax.
struct Reader<'a> {
    modules: &'a mut Vec<Module>,
    id: ModuleId,
    /// The folder that holds the files of the module's children.
    folder: PathBuf,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.id]
    }

    fn declare(&mut self, name: &Ident, visibility: &Visibility, kind: DeclarationKind) {
        let is_private = is_private(visibility);
        self.module().declarations.push(Declaration { name: name_of(name), is_private, kind });
    }

    fn read_child(&mut self, item: &syn::ItemMod) {
        let name = name_of(&item.ident);
        let id = self.modules.len();
        self.declare(&item.ident, &item.vis, DeclarationKind::Module(id));

        let mut child = Module {
            parent: Some(self.id),
            file: self.module().file.clone(),
            file_module: self.module().file_module.clone(),
            ..Module::default()
        };
        let mut folder = self.folder.join(&name);
        let items = if let Some((_, inline_items)) = &item.content {
            inline_items.clone()
        } else {
            if let Some(path) = path_attribute(&item.attrs) {
                child.file = folder_of(&child.file).join(path);
                folder = folder_of(&child.file);
            } else if folder.join("mod.rs").exists() {
                child.file = folder.join("mod.rs");
            } else {
                child.file = folder.with_extension("rs");
            }
            child.file_module.push(name);
            parse_file(&child.file).items
        };

        self.modules.push(child);
        let mut reader = Reader { modules: self.modules, id, folder };
        for item in &items {
            reader.visit_item(item);
        }
    }

    /// Reads the part of a `use` declaration that follows `prefix`.
    fn read_use(&mut self, prefix: &[String], tree: &UseTree, visibility: &Visibility) {
        match tree {
            UseTree::Path(step) => {
                self.read_use(&extended(prefix, &step.ident), &step.tree, visibility);
            }
            UseTree::Group(group) => {
                for branch in &group.items {
                    self.read_use(prefix, branch, visibility);
                }
            }
            UseTree::Name(leaf) => self.import(prefix, &leaf.ident, None, visibility),
            UseTree::Rename(leaf) => {
                self.import(prefix, &leaf.ident, Some(&leaf.rename), visibility)
            }
            UseTree::Glob(glob) => self.module().globs.push(Glob {
                path: prefix.to_vec(),
                is_private: is_private(visibility),
                line: glob.star_token.span.start().line,
            }),
        }
    }

    /// Records `use prefix::last`, or `use prefix::last as alias`.
    fn import(
        &mut self,
        prefix: &[String],
        last: &Ident,
        alias: Option<&Ident>,
        visibility: &Visibility,
    ) {
        let path = if last == "self" { prefix.to_vec() } else { extended(prefix, last) };
        let name = match alias {
            Some(alias) => name_of(alias),
            None => path[path.len() - 1].clone(),
        };

        let module = self.module();
        module.mentions.push(Mention { path: path.clone(), is_use: true, line: line_of(last) });
        module.declarations.push(Declaration {
            name,
            is_private: is_private(visibility),
            kind: DeclarationKind::Import { path },
        });
    }

    fn declare_macro(&mut self, name: &Ident, attributes: &[Attribute]) {
        let is_exported =
            attributes.iter().any(|attribute| attribute.path().is_ident("macro_export"));
        let scope = if is_exported { ROOT } else { self.id };
        self.modules[scope].declarations.push(Declaration {
            name: name_of(name),
            is_private: !is_exported,
            kind: DeclarationKind::Item { defined_in: self.id },
        });
    }

    /// Finds the paths in a macro's arguments, which need not be valid Rust.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut remaining = tokens.as_slice();
        while let [token, rest @ ..] = remaining {
            remaining = rest;
            match token {
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                TokenTree::Ident(first) => {
                    let mut path = vec![name_of(first)];
                    while let [one, two, TokenTree::Ident(segment), rest @ ..] = remaining
                        && is_path_separator(one, two)
                    {
                        path.push(name_of(segment));
                        remaining = rest;
                    }
                    // A lone word might be a field, a method or the macro's own syntax.
                    if path.len() > 1 {
                        let mention = Mention { path, is_use: false, line: line_of(first) };
                        self.module().mentions.push(mention);
                    }
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        let kind = DeclarationKind::Item { defined_in: self.id };
        match item {
            Item::Const(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Enum(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Fn(item) => self.declare(&item.sig.ident, &item.vis, kind),
            Item::Static(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Struct(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Trait(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Type(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Union(item) => self.declare(&item.ident, &item.vis, kind),
            Item::Macro(syn::ItemMacro { ident: Some(name), attrs, .. }) => {
                self.declare_macro(name, attrs)
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !item.attrs.iter().any(is_only_for_tests) {
            self.read_child(item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        // A leading `::` names another crate.
        if item.leading_colon.is_none() {
            self.read_use(&[], &item.tree, &item.vis);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.module().mentions.push(Mention {
                path: path.segments.iter().map(|segment| name_of(&segment.ident)).collect(),
                is_use: false,
                line: line_of(&path.segments[0].ident),
            });
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(call.tokens.clone());
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.module().variables.insert(name_of(&pattern.ident));
        visit::visit_pat_ident(self, pattern);
    }

    /// Skips attributes, which include doc comments and their links.
    fn visit_attribute(&mut self, _: &Attribute) {}
}

/// Tells whether an attribute is `#[cfg(test)]` or `#[cfg(all(test, ..))]`.
fn is_only_for_tests(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

/// Returns the file that a `#[path = ".."]` names, if there is such an attribute.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    for attribute in attributes {
        if let Meta::NameValue(pair) = &attribute.meta
            && pair.path.is_ident("path")
            && let Expr::Lit(value) = &pair.value
            && let Lit::Str(path) = &value.lit
        {
            return Some(path.value());
        }
    }
    None
}

fn is_path_separator(first: &TokenTree, second: &TokenTree) -> bool {
    let (TokenTree::Punct(first), TokenTree::Punct(second)) = (first, second) else { return false };
    first.as_char() == ':' && first.spacing() == Spacing::Joint && second.as_char() == ':'
}

fn is_private(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Inherited)
}

fn extended(prefix: &[String], segment: &Ident) -> Vec<String> {
    let mut path = prefix.to_vec();
    path.push(name_of(segment));
    path
}

fn name_of(identifier: &Ident) -> String {
    identifier.unraw().to_string()
}

fn line_of(identifier: &Ident) -> usize {
    identifier.span().start().line
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().expect("a file is in a folder").to_owned()
}
