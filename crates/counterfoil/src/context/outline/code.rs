//! The signatures in source code.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::Heading;

/// Recovering from errors can take time that grows with the square of the length.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_MACRO_DEPTH: usize = 3;

#[derive(Clone, Copy)]
pub enum Language {
    Rust,
    Python,
    TypeScript,
    /// Its grammar also covers JavaScript.
    Tsx,
    Go,
}

enum Role {
    /// Its signature is shown, and nothing inside it.
    Definition,
    /// It is shown, and so are its members.
    Container,
    /// The grammar leaves it as bare tokens, though it often holds whole items.
    MacroBody,
    /// It may have definitions inside.
    Other,
}

pub fn headings(language: Language, text: &str) -> Result<Vec<Heading>, String> {
    let (mut parser, started, mut headings) = (Parser::new(), Instant::now(), Vec::new());
    parser.set_language(&language.grammar()).map_err(|error| error.to_string())?;
    let mut go_on =
        |_: &ParseState| if started.elapsed() < PATIENCE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut sources = vec![(0..text.len(), 0, 0)];
    while let Some((place, depth, macros)) = sources.pop() {
        let source = text.get(place.clone()).unwrap_or_default();
        let mut read = |at: usize, _| source.as_bytes().get(at..).unwrap_or_default();
        let tree = parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut go_on)));
        let tree = tree.ok_or("it takes too long to parse; read a range of `lines`")?;
        let (mut ahead, mut cursor) = (vec![(tree.root_node(), depth, None)], tree.walk());
        while let Some((node, mut depth, decorated_from)) = ahead.pop() {
            let (role, end) = (language.role(node), place.start + node.end_byte());
            if matches!(role, Role::Definition | Role::Container) {
                let bytes = place.start + decorated_from.unwrap_or(node.start_byte())..end;
                headings.push(Heading { depth, bytes, label: signature(node, source) });
                depth += 1;
            }
            match role {
                Role::Definition => {}
                Role::MacroBody if macros == MAX_MACRO_DEPTH => {}
                Role::MacroBody => sources.push((place.start + node.start_byte() + 1..end - 1, depth, macros + 1)),
                Role::Container | Role::Other => {
                    let (children, from) = (Vec::from_iter(node.named_children(&mut cursor)), node.start_byte());
                    let decorated_from = (node.kind() == "decorated_definition").then_some(from);
                    ahead.extend(children.into_iter().rev().map(|child| (child, depth, decorated_from)));
                }
            }
        }
    }
    headings.sort_by_key(|heading| heading.bytes.start);
    Ok(headings)
}

impl Language {
    fn grammar(self) -> tree_sitter::Language {
        match self {
            Self::Rust => tree_sitter_rust::LANGUAGE.into(),
            Self::Python => tree_sitter_python::LANGUAGE.into(),
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX.into(),
            Self::Go => tree_sitter_go::LANGUAGE.into(),
        }
    }

    fn role(self, node: Node) -> Role {
        match (self, node.kind()) {
            (Self::Rust, "impl_item" | "trait_item") | (Self::Python, "class_definition") => Role::Container,
            (Self::Rust, "token_tree") if node.child(0).is_some_and(|open| open.kind() == "{") => Role::MacroBody,
            (Self::Rust, "mod_item") if node.child_by_field_name("body").is_some() => Role::Container,
            (
                Self::Rust,
                "function_item"
                | "function_signature_item"
                | "struct_item"
                | "enum_item"
                | "union_item"
                | "type_item"
                | "macro_definition",
            )
            | (Self::Python, "function_definition")
            | (Self::Go, "function_declaration" | "method_declaration" | "type_spec" | "type_alias") => {
                Role::Definition
            }
            (Self::TypeScript | Self::Tsx, kind) => match (kind, assigned(node).map(|value| value.kind())) {
                ("class_declaration" | "abstract_class_declaration" | "internal_module" | "module", _)
                | (_, Some("class")) => Role::Container,
                (
                    "function_declaration"
                    | "generator_function_declaration"
                    | "function_signature"
                    | "method_definition"
                    | "method_signature"
                    | "abstract_method_signature"
                    | "interface_declaration"
                    | "type_alias_declaration"
                    | "enum_declaration",
                    _,
                )
                | (_, Some("arrow_function" | "function_expression" | "generator_function")) => Role::Definition,
                _ => Role::Other,
            },
            _ => Role::Other,
        }
    }
}

/// What JavaScript gives a name to, as in `const f = () => {}`.
fn assigned(node: Node) -> Option<Node> {
    let is_function = |argument: &Node| matches!(argument.kind(), "arrow_function" | "function_expression");
    let value = match node.kind() {
        "variable_declarator" | "pair" | "public_field_definition" | "export_statement" => {
            node.child_by_field_name("value")
        }
        "assignment_expression" => node.child_by_field_name("right"),
        _ => None,
    }?;
    // As in `const Button = memo(() => {})`.
    let wrapped =
        value.child_by_field_name("arguments").and_then(|arguments| arguments.named_child(0)).filter(is_function);
    wrapped.or(Some(value))
}

/// All before its body, or if it has none, its first line; without comments.
fn signature(node: Node, text: &str) -> String {
    let first_line = text.get(node.byte_range()).and_then(|source| source.lines().next()).unwrap_or_default();
    let end = match assigned(node).unwrap_or(node).child_by_field_name("body") {
        Some(body) => body.start_byte(),
        None if node.child_by_field_name("parameters").is_some() => node.end_byte(),
        None => node.start_byte() + first_line.len(),
    };
    let keyword = if matches!(node.kind(), "type_spec" | "type_alias") { "type " } else { "" };
    let (mut head, mut copied, mut ahead, mut cursor) =
        (String::from(keyword), node.start_byte(), vec![node], node.walk());
    while let Some(part) = ahead.pop() {
        if part.kind().ends_with("comment") {
            head += text.get(copied..part.start_byte()).unwrap_or_default();
            copied = part.end_byte();
        } else {
            let children = Vec::from_iter(part.named_children(&mut cursor).take_while(|it| it.start_byte() < end));
            ahead.extend(children.into_iter().rev());
        }
    }
    head += text.get(copied..end).unwrap_or_default();
    head.trim_end_matches(|char: char| char.is_whitespace() || "{:;".contains(char)).into()
}
