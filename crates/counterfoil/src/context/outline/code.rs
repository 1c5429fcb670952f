//! The signatures in source code.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::Heading;

/// Recovering from errors can take time that grows with the square of the length.
const PATIENCE: Duration = Duration::from_secs(10);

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
    /// It may have definitions inside.
    Other,
}

pub fn headings(language: Language, text: &str) -> Result<Vec<Heading>, String> {
    let (mut parser, started) = (Parser::new(), Instant::now());
    parser.set_language(&language.grammar()).map_err(|error| error.to_string())?;
    let mut go_on =
        |_: &ParseState| if started.elapsed() < PATIENCE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut source = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
    let tree = parser.parse_with_options(&mut source, None, Some(ParseOptions::new().progress_callback(&mut go_on)));
    let tree = tree.ok_or("it takes too long to parse; read a range of `lines`")?;

    let (mut headings, mut ahead, mut cursor) = (Vec::new(), vec![(tree.root_node(), 0)], tree.walk());
    while let Some((node, mut depth)) = ahead.pop() {
        let role = language.role(node);
        if !matches!(role, Role::Other) {
            headings.push(Heading { depth, bytes: node.byte_range(), label: signature(node, text) });
            depth += 1;
        }
        if !matches!(role, Role::Definition) {
            let children: Vec<_> = node.named_children(&mut cursor).collect();
            ahead.extend(children.into_iter().rev().map(|child| (child, depth)));
        }
    }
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
    match node.kind() {
        "variable_declarator" | "pair" | "public_field_definition" | "export_statement" => {
            node.child_by_field_name("value")
        }
        "assignment_expression" => node.child_by_field_name("right"),
        _ => None,
    }
}

/// All before its body; or if it has none, its first line.
fn signature(node: Node, text: &str) -> String {
    let source = text.get(node.byte_range()).unwrap_or_default();
    let head = match assigned(node).unwrap_or(node).child_by_field_name("body") {
        Some(body) => source.get(..body.start_byte() - node.start_byte()).unwrap_or_default(),
        None if node.child_by_field_name("parameters").is_some() => source,
        None => source.lines().next().unwrap_or_default(),
    };
    // Python counts the comments that open a body as part of what comes before it.
    let colon = node.children(&mut node.walk()).find(|child| child.kind() == ":" && assigned(node).is_none());
    let head = colon.and_then(|colon| head.get(..colon.start_byte() - node.start_byte())).unwrap_or(head);
    let keyword = if matches!(node.kind(), "type_spec" | "type_alias") { "type " } else { "" };
    [keyword, head.trim_end_matches(['{', ':', ';', ' ', '\r'])].concat()
}
