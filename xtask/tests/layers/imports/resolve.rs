//! Follows each path through imports, re-exports and globs to the module that defines what it names.
//!
//! This is a small part of what the compiler does. It does not expand macros or infer types, so it
//! does not see a method call, or a trait that a glob re-exports and nothing names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::parse::{DeclarationKind, Mention, Module, ModuleId, ROOT};

/// One file's use of something that is defined in the same crate.
pub(super) struct Import {
    /// The module path of the importing file.
    pub(super) from: Vec<String>,
    /// The module path of the defining file.
    pub(super) to: Vec<String>,
    pub(super) file: PathBuf,
    pub(super) line: usize,
    /// The path as the importing file writes it.
    pub(super) path: String,
}

/// What a name stands for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Definition {
    Module(ModuleId),
    Item { module: ModuleId, name: String },
    InAnotherCrate,
}

/// Lists the crate's imports. A module that uses an item several times has one import of it.
pub(super) fn imports(modules: &[Module]) -> Vec<Import> {
    let mut resolver = Resolver { modules, pending: Vec::new() };
    let mut imports = Vec::new();

    for (id, module) in modules.iter().enumerate() {
        let mut record = |defining: ModuleId, line: usize, path: String| {
            let from = module.file_module.clone();
            let to = modules[defining].file_module.clone();
            imports.push(Import { from, to, file: module.file.clone(), line, path });
        };

        let mut seen = BTreeSet::new();
        for mention in &module.mentions {
            for definition in resolver.resolve_mention(id, mention) {
                if let Definition::Module(defining) | Definition::Item { module: defining, .. } =
                    definition
                    && seen.insert(definition)
                {
                    record(defining, mention.line, mention.path.join("::"));
                }
            }
        }

        // A glob imports the items that its module defines. What that module only re-exports has
        // been counted above, wherever it is named.
        for glob in &module.globs {
            for definition in resolver.resolve(id, &glob.path) {
                let defining = match definition {
                    Definition::Module(source) if defines_items(&modules[source]) => source,
                    Definition::Item { module, .. } => module,
                    _ => continue,
                };
                record(defining, glob.line, format!("{}::*", glob.path.join("::")));
            }
        }
    }
    imports
}

fn defines_items(module: &Module) -> bool {
    let mut declarations = module.declarations.iter();
    declarations.any(|declaration| matches!(declaration.kind, DeclarationKind::Item { .. }))
}

/// A search for a name in a module.
#[derive(PartialEq)]
struct Lookup {
    module: ModuleId,
    name: String,
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The imports and globs that are being followed, so that those that lead in a circle end.
    pending: Vec<Lookup>,
}

impl Resolver<'_> {
    fn resolve_mention(&mut self, module: ModuleId, mention: &Mention) -> Vec<Definition> {
        if mention.is_use {
            return self.resolve(module, &mention.path);
        }
        if let [name] = mention.path.as_slice()
            && self.modules[module].variables.contains(name)
        {
            return Vec::new();
        }
        let mut definitions = self.resolve(module, &mention.path);
        definitions.retain(|definition| !matches!(definition, Definition::Module(_)));
        definitions
    }

    /// Finds what `path` names when it is written in `module`. There can be several answers, since
    /// a module, a function and a macro may share a name, and so may items under different `cfg`s.
    fn resolve(&mut self, module: ModuleId, path: &[String]) -> Vec<Definition> {
        let mut found = match path[0].as_str() {
            "crate" => vec![Definition::Module(ROOT)],
            "self" => vec![Definition::Module(module)],
            "super" => self.parent_of(module),
            name => self.look_up(module, name, module),
        };
        if found.is_empty() {
            return vec![Definition::InAnotherCrate];
        }

        for segment in &path[1..] {
            let mut members = Vec::new();
            for definition in &found {
                if let Definition::Module(scope) = definition {
                    members.extend(self.member_of(*scope, segment, module));
                }
            }
            // The path has reached a type or a trait, and the rest names a variant or a method.
            if members.is_empty() {
                break;
            }
            found = members;
        }
        found
    }

    /// Finds what `scope::name` means to the module `user`.
    fn member_of(&mut self, scope: ModuleId, name: &str, user: ModuleId) -> Vec<Definition> {
        if name == "super" {
            return self.parent_of(scope);
        }
        let found = self.look_up(scope, name, user);
        if found.is_empty() {
            // The crate compiles, so a macro call in that module must define the name.
            return vec![Definition::Item { module: scope, name: name.to_owned() }];
        }
        found
    }

    /// Finds the meanings of `name` in `scope` that the module `user` may see.
    fn look_up(&mut self, scope: ModuleId, name: &str, user: ModuleId) -> Vec<Definition> {
        let lookup = Lookup { module: scope, name: name.to_owned() };
        let is_circular = self.pending.contains(&lookup);
        let sees_private = self.is_within(user, scope);
        let module = &self.modules[scope];
        self.pending.push(lookup);

        let mut found = Vec::new();
        for declaration in &module.declarations {
            if declaration.name != name || (declaration.is_private && !sees_private) {
                continue;
            }
            match &declaration.kind {
                DeclarationKind::Module(child) => found.push(Definition::Module(*child)),
                DeclarationKind::Item { defined_in } => {
                    found.push(Definition::Item { module: *defined_in, name: name.to_owned() });
                }
                DeclarationKind::Import { .. } if is_circular => {}
                DeclarationKind::Import { path } => found.extend(self.resolve(scope, path)),
            }
        }

        // A declared name hides those that globs bring.
        if found.is_empty() && !is_circular {
            for glob in &module.globs {
                if glob.is_private && !sees_private {
                    continue;
                }
                for source in self.resolve(scope, &glob.path) {
                    if let Definition::Module(source) = source {
                        found.extend(self.look_up(source, name, scope));
                    }
                }
            }
        }

        self.pending.pop();
        found
    }

    fn parent_of(&self, module: ModuleId) -> Vec<Definition> {
        match self.modules[module].parent {
            Some(parent) => vec![Definition::Module(parent)],
            None => Vec::new(),
        }
    }

    /// Tells whether `module` is `ancestor` or one of its descendants.
    fn is_within(&self, module: ModuleId, ancestor: ModuleId) -> bool {
        module == ancestor
            || self.modules[module].parent.is_some_and(|parent| self.is_within(parent, ancestor))
    }
}
