//! A tool's result, as an item of the conversation. It holds nothing that a provider would refuse.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use counterfoil_core::json::{Json, Object};
use imagesize::ImageType;

use super::Format;
use crate::mcp::{self, meta};

/// OpenAI's limit is 10,485,760 characters.
const MAX_TEXT: usize = 10_000_000;
/// Anthropic's limits, in base64 and in pixels. OpenAI allows larger files.
const MAX_IMAGE: usize = 5 << 20;
const MAX_OPENAI_IMAGE: usize = 20_000_000;
const MAX_SIDE: usize = 8000;

enum Piece {
    Text(String),
    Image { media_type: &'static str, data: String },
}

pub fn of(format: Format, call_id: &str, result: &Object) -> Json {
    let (item, is_error) = (Object::default(), mcp::is_error(result));
    let content = content(format, pieces(format, result), is_error);
    Json::from(match format {
        Format::Openai => item.with("type", "function_call_output").with("call_id", call_id).with("output", content),
        Format::OpenaiChat => item.with("role", "tool").with("tool_call_id", call_id).with("content", content),
        Format::Anthropic => item
            .with("type", "tool_result")
            .with("tool_use_id", call_id)
            .with("content", content)
            .with_some("is_error", is_error.then_some(Json::TRUE)),
    })
}

fn pieces(format: Format, result: &Object) -> Vec<Piece> {
    let mut pieces: Vec<_> = result.list("content").map(|block| piece(format, &block)).collect();
    let streamed =
        result.object("_meta").get(meta::CHUNKS).and_then(Json::decode::<usize>).unwrap_or(0).min(pieces.len());
    if streamed > 1 {
        let chunks: Vec<_> = pieces.extract_if(..streamed, |piece| piece.text().is_some()).collect();
        pieces.insert(0, Piece::Text(Json::of(&chunks.iter().filter_map(Piece::text).collect::<Vec<_>>()).to_string()));
    }
    if pieces.iter().filter_map(Piece::text).all(str::is_empty) {
        pieces.retain(|piece| piece.text().is_none());
        pieces.extend(result.get("structuredContent").map(|value| Piece::Text(value.to_string())));
    }
    pieces
}

fn piece(format: Format, block: &Json) -> Piece {
    let mut block = block.as_object().unwrap_or_default();
    if let Some(text) = block.get("text").filter(|text| text.is_string()) {
        return Piece::Text(text.str_start(usize::MAX).into());
    }
    let holder = block.object("resource").merged(&block);
    let Some(data) = holder.str("data").or(holder.str("blob")) else { return Piece::Text(block.to_json().to_string()) };
    image(format, &data).unwrap_or_else(|| {
        // Base64 would cost a model dearly, and tell it nothing.
        block.remove("data");
        block.edit("resource", |resource| resource.remove("blob"));
        let note = format!("{} bytes that cannot be shown in this conversation", data.len() / 4 * 3);
        Piece::Text(block.with("left_out", note.as_str()).to_json().to_string())
    })
}

/// Its type is that of its bytes, as a provider refuses one that is called something else.
fn image(format: Format, data: &str) -> Option<Piece> {
    let limit = match format {
        Format::Openai => MAX_OPENAI_IMAGE,
        Format::OpenaiChat => return None,
        Format::Anthropic => MAX_IMAGE,
    };
    let bytes = BASE64.decode(Some(data).filter(|data| data.len() <= limit)?).ok()?;
    let media_type = match imagesize::image_type(&bytes).ok()? {
        ImageType::Gif => "image/gif",
        ImageType::Jpeg => "image/jpeg",
        ImageType::Png => "image/png",
        ImageType::Webp => "image/webp",
        _ => return None,
    };
    let size = imagesize::blob_size(&bytes).ok()?;
    (size.width.max(size.height) <= MAX_SIDE).then(|| Piece::Image { media_type, data: data.into() })
}

/// One string, unless there is an image.
fn content(format: Format, pieces: Vec<Piece>, is_error: bool) -> Json {
    if let Some(texts) = pieces.iter().map(Piece::text).collect::<Option<Vec<_>>>() {
        return match texts.join("\n") {
            text if is_error && text.trim().is_empty() => "The call failed.".into(),
            text if text.is_empty() => "{}".into(),
            text => within_limit(&text),
        };
    }
    let block = |piece: &Piece| {
        let (block, is_anthropic) = (Object::default(), format == Format::Anthropic);
        Some(Json::from(match piece {
            Piece::Text(text) if text.trim().is_empty() => return None,
            Piece::Text(text) => {
                block.with("type", if is_anthropic { "text" } else { "input_text" }).with("text", within_limit(text))
            }
            // Anthropic takes only text with an error.
            Piece::Image { .. } if is_anthropic && is_error => {
                block.with("type", "text").with("text", "(An image is left out.)")
            }
            Piece::Image { media_type, data } if is_anthropic => {
                let source = Object::default()
                    .with("type", "base64")
                    .with("media_type", *media_type)
                    .with("data", data.as_str());
                block.with("type", "image").with("source", source)
            }
            Piece::Image { media_type, data } => {
                block.with("type", "input_image").with("image_url", format!("data:{media_type};base64,{data}").as_str())
            }
        }))
    };
    Json::array(&pieces.iter().filter_map(block).collect::<Vec<_>>())
}

fn within_limit(text: &str) -> Json {
    match text.split_at(text.floor_char_boundary(MAX_TEXT)) {
        (whole, "") => whole.into(),
        (start, rest) => {
            format!("{start}\n[{} more bytes are left out, as no provider takes so many]", rest.len()).as_str().into()
        }
    }
}

impl Piece {
    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
