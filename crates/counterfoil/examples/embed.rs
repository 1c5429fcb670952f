use counterfoil::config::Config;
use counterfoil::gateway::{Call, Gateway};
use counterfoil::state::State;
use counterfoil::target::Tools;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Sum {
    numbers: Vec<f64>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tools =
        Tools::default().with("sum", "Adds numbers.", async |it: Sum| anyhow::Ok(it.numbers.iter().sum::<f64>()));
    let (folder, rules) = (tempfile::tempdir()?, "[[rules]]\ntools = ['math__*']\ndecision = 'allow'");
    let config = Config::parse(rules, &folder.path().join("counterfoil.toml"))?.with_target("math", tools)?;
    let gateway = Gateway::open(config, State::open(&folder.path().join("state"))?)?;

    let reply = gateway.agent("me")?.call(Call::tool("math__sum", serde_json::json!({"numbers": [1, 2.5]}))).await;
    assert_eq!(reply.text(), "3.5");
    println!("{}, with the receipt {:?}", reply.text(), reply.receipt);
    gateway.close().await;
    Ok(())
}
