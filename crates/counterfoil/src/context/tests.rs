use std::path::Path;

use counterfoil_core::json::Json;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::mcp::meta;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Config::default() }
}

fn texts() -> impl Strategy<Value = String> {
    let piece = r#"[a-z]{1,9} |[0-9]{1,5}|\n|\r\n| {1,40}|[é語🦀\x00"\\]{1,4}|[\[\]{},:]|<\|endoftext\|>"#;
    let prose = prop::collection::vec(piece, 0..900).prop_map(|pieces| pieces.concat());
    prop_oneof![
        3 => prose.clone(),
        1 => prose.prop_map(|text| text.replace('\n', "")),
        1 => records().prop_map(|value| value.to_string()),
        1 => records().prop_map(|value| format!("{value:#}")),
    ]
}

fn records() -> impl Strategy<Value = Value> {
    let record =
        (any::<u32>(), "[a-z \n,\"]{0,300}").prop_map(|(id, note)| json!({"id": id, "note": note, "tags": ["a", "b"]}));
    prop::collection::vec(record, 0..40).prop_map(|items| json!({"items": items, "total": items.len()}))
}

fn budgets() -> impl Strategy<Value = MaxTokens> {
    prop_oneof![Just(100), 100..700u32].prop_map(|tokens| tokens.try_into().unwrap())
}

fn schema(least_items: usize) -> Json {
    let items = json!({"type": "array", "minItems": least_items, "items": {"type": "object", "required": ["id", "note", "tags"]}});
    json!({"properties": {"items": items, "total": {}}, "required": ["items", "total"], "additionalProperties": false})
        .into()
}

fn object(value: Value) -> Object {
    Json::from(value).as_object().unwrap()
}

fn value(output: &Output) -> Value {
    output.result.to_json().decode().unwrap()
}

fn texts_of(result: &Value) -> Vec<&str> {
    result["content"].as_array().unwrap().iter().filter_map(|part| part["text"].as_str()).collect()
}

fn check_budget(output: &Output, budget: MaxTokens) {
    let result = value(output);
    let structured = output.result.get("structuredContent").map(Json::text);
    let count = |text| tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len();
    let tokens: usize = texts_of(&result).into_iter().chain(structured).map(count).sum();
    assert!(tokens <= budget.get(), "{tokens} in {result}");
    assert_eq!(output.tokens.unwrap().delivered, tokens as u64);
}

/// Follows the notices as a model would.
fn read_on(original: &Blob, budget: MaxTokens, mut arguments: Value) -> String {
    let mut all = String::new();
    while !arguments.is_null() {
        let page = Expansion::parse(&arguments.clone().into()).unwrap().of(original.clone(), budget).unwrap();
        check_budget(&page, budget);
        let page = value(&page);
        let text = texts_of(&page)[0];
        arguments = page["_meta"][meta::REST].clone();
        assert!(!text.is_empty() || arguments.is_null());
        all += text;
    }
    all
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_result_keeps_to_its_budget_and_expands_to_every_byte(
        texts in prop::collection::vec(texts(), 0..4),
        structured in prop::option::of(records()),
        least_items in prop::option::of(prop_oneof![Just(0), Just(30)]),
        budget in budgets(),
    ) {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0K".repeat(500)});
        let content: Vec<_> = texts.iter().map(|text| json!({"type": "text", "text": text})).chain([image.clone()]).collect();
        let mut result = object(json!({"content": content}));
        structured.iter().for_each(|value| result.set("structuredContent", value.clone()));
        let schema = least_items.filter(|_| structured.is_some()).map(schema);

        let output = fit(result.clone(), schema.as_ref(), budget);

        check_budget(&output, budget);
        let shown = value(&output);
        prop_assert!(shown["content"].as_array().unwrap().contains(&image));
        let Some((original, _)) = &output.original else {
            prop_assert_eq!(output.result, result);
            return Ok(());
        };
        if schema.is_some() && shown["isError"] != true {
            prop_assert_eq!(&shown["structuredContent"]["total"], &structured.as_ref().unwrap()["total"]);
        }
        // Pages as small as the least budget are the next test's.
        let (rest, whole, budget) = (&shown["_meta"][meta::REST], texts.join("\n"), 1500.try_into().unwrap());
        prop_assert_eq!(&read_on(original, budget, json!({"handle": rest["handle"]})), &whole);
        if rest["structured"].is_null() {
            let (rest, kept) = (read_on(original, budget, rest.clone()), texts_of(&shown).join("\n"));
            prop_assert!(kept.starts_with(whole.strip_suffix(&rest).unwrap()));
        }
        if let Some(structured) = structured {
            prop_assert_eq!(read_on(original, budget, json!({"handle": rest["handle"], "structured": true})), structured.to_string());
        }
    }

    #[test]
    fn any_range_of_lines_comes_back_exactly(text in texts(), from in 1..30usize, more in 0..60usize, budget in budgets()) {
        let original = Blob::new(crate::mcp::text_result(&text).to_json().into_bytes());
        let wanted: String = text.split_inclusive('\n').skip(from - 1).take(more + 1).collect();
        let arguments = json!({"handle": "0".repeat(16), "lines": format!("{from}-{}", from + more)});
        prop_assert!(wanted.is_empty() || read_on(&original, budget, arguments) == wanted);
    }
}

#[test]
fn matching_lines_are_numbered_and_paged() {
    let text: String = (1..=2000).map(|number| format!("row {number}\r\n")).collect();
    let original = Blob::new(crate::mcp::text_result(&text).to_json().into_bytes());
    let found =
        read_on(&original, MaxTokens::LEAST, json!({"handle": "0".repeat(16), "pattern": "7$", "lines": "100-1000"}));
    assert_eq!(found, (107..1000).step_by(10).map(|number| format!("{number}:row {number}\r\n")).collect::<String>());
}

#[test]
fn no_match_in_a_long_line_is_lost() {
    let (long, longer) =
        (format!("ERROR {}\n", "word ".repeat(300)), format!("{0}ERROR one{0}ERROR two\n", "é ".repeat(5000)));
    let original = Blob::new(crate::mcp::text_result(&format!("{long}{longer}")).to_json().into_bytes());
    let found = read_on(&original, MaxTokens::LEAST, json!({"handle": "0".repeat(16), "pattern": "ERROR"}));
    let found = regex::Regex::new(r"\d+(, bytes \d+-\d+)?:").unwrap().replace_all(&found, "").into_owned();
    assert!(found.starts_with(&long) && found.matches("ERROR").count() == 3 && found.len() < 2200, "{found}");
}

#[test]
fn a_part_of_an_element_is_not_passed_off_as_a_whole_one() {
    let text = json!([{"name": "big", "choices": vec!["one of many"; 500]}]).to_string();
    let cut = value(&fit(crate::mcp::text_result(&text), None, 200.try_into().unwrap()));
    assert!(text.starts_with(texts_of(&cut)[0]));
}

#[test]
fn a_wide_record_keeps_all_its_fields() {
    let mut record: Value = (0..40).map(|number| (format!("f{number}"), json!(number))).collect();
    record["rows"] = json!(vec!["a row"; 3000]);
    let result = object(json!({"content": [], "structuredContent": record}));
    let cut = value(&fit(result, Some(&json!({"required": ["f39", "rows"]}).into()), 600.try_into().unwrap()));
    assert!(cut["structuredContent"]["rows"][0] == "a row", "{cut}");
}

#[test]
fn json_is_cut_after_a_whole_element_and_stays_json() {
    let items: Vec<_> =
        (0..500).map(|id| json!({"id": id, "note": "a \"quoted\", [odd] note", "tags": [1, 2]})).collect();
    let whole = json!({"items": items});
    for text in [whole.to_string(), format!("{whole:#}")] {
        let cut = value(&fit(crate::mcp::text_result(&text), None, 400.try_into().unwrap()));
        let kept: Value = serde_json::from_str(texts_of(&cut)[0]).unwrap();
        let kept = kept["items"].as_array().unwrap();
        assert!(kept.len() > 3 && items.starts_with(kept), "{cut}");
    }
}

#[test]
fn a_result_that_no_cut_can_keep_valid_becomes_an_error_that_says_so() {
    let items = vec![json!({"id": 1, "note": "one", "tags": []}); 300];
    let result = object(json!({"content": [], "structuredContent": {"items": items, "total": 300}}));
    let [valid, invalid] =
        [1, 300].map(|least| value(&fit(result.clone(), Some(&schema(least)), 300.try_into().unwrap())));
    assert!(valid["isError"].is_null() && items.starts_with(valid["structuredContent"]["items"].as_array().unwrap()));
    assert!(invalid["isError"] == true && texts_of(&invalid)[0].contains("succeeded"));
}

#[test]
fn a_line_of_megabytes_is_cut_whatever_it_is_made_of() {
    for unit in [" ", "a", "🦀", "[", "[0,"] {
        check_budget(&fit(crate::mcp::text_result(&unit.repeat(2_000_000)), None, MaxTokens::LEAST), MaxTokens::LEAST);
    }
}

#[test]
fn outlines_have_signatures_and_their_lines() {
    let cases = [
        (
            "a.rs",
            "mod x;\nimpl A {\n    /// Doc.\n    pub fn f(\n        a: u8,\n    ) -> u8 {\n        fn inner() {}\n    }\n}\nstruct B(u8);\n",
            "2-9 impl A\n4-8   pub fn f( a: u8, ) -> u8\n10 struct B\n",
        ),
        (
            "a.py",
            "class A(B):\n    # Why.\n    @x\n    async def f(self, a: int) -> str:\n        # How.\n        pass\n",
            "1-6 class A(B)\n3-6   async def f(self, a: int) -> str\n",
        ),
        (
            "a.ts",
            "export interface I {\n  a: 1;\n}\nexport class A<T> {\n  f(a: T): void {}\n}\nconst g = async (b: I) => {\n  const h = () => 1;\n};\n",
            "1-3 interface I\n4-6 class A<T>\n5   f(a: T): void\n7-9 g = async (b: I) =>\n",
        ),
        (
            "m.rs",
            "cfg_rt! {\n    #[doc(x)]\n    pub fn f(a: u8, // Why.\n    ) {}\n}\nfn g() {}\n",
            "3-4 pub fn f(a: u8, )\n6 fn g()\n",
        ),
        ("a.jsx", "const B = memo((props) => {\n  const click = () => 1;\n});\n", "1-3 B = memo((props) =>\n"),
        (
            "a.JS",
            "(function () {\n  exports.f = function (a) {\n    return <b />;\n  };\n})();\n",
            "2-4 exports.f = function (a)\n",
        ),
        (
            "a.go",
            "package a\ntype T struct {\n\tA int\n}\nfunc (t *T) F(a int) error {\n\treturn nil\n}\n",
            "2-4 type T struct\n5-7 func (t *T) F(a int) error\n",
        ),
        (
            "a.md",
            "---\ntitle: x\n---\n# One\n```\n# not\n```\n## Two\ntext\n\nThree\n=====\n",
            "4-10 # One\n8-10 ## Two\n11-12 # Three\n",
        ),
        (
            "a.json",
            "{ // Why.\n\"a\": [\n{\"b\": null},\n{}\n],\n\"c\": \"d\"\n}\n",
            "1-7 {2 keys}\n2-5 a[2] {1 key}\n3   b null\n6 c string\n",
        ),
    ];
    for (name, source, expected) in cases {
        for source in [source.into(), source.replace('\n', "\r\n")] {
            assert_eq!(outline(Path::new(name), &source), Ok(format!("{} lines\n{expected}", source.lines().count())));
        }
    }
}

#[test]
fn deep_nesting_overflows_no_stack() {
    assert!(outline(Path::new("a.json"), &"[".repeat(100_000)).is_err());
    assert!(outline(Path::new("a.js"), &format!("x = {}1{}", "(".repeat(20_000), ")".repeat(20_000))).is_ok());
    let deep = Json::parse(format!("{}{}", "[".repeat(50_000), "]".repeat(50_000))).unwrap();
    check_budget(
        &fit(
            crate::mcp::text_result("").with("structuredContent", deep).with("content", json!([])),
            None,
            MaxTokens::LEAST,
        ),
        MaxTokens::LEAST,
    );
}
