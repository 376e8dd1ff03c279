//! The operator's price table, as options of `pinfold dev` and `pinfold server`.

use clap::Args;
use pinfold_domain::usage::Prices;

// A doc comment here would become the help of each command that includes these.
#[derive(Debug, Clone, Args)]
pub struct PriceOptions {
    /// Set cpu_hour_usd, memory_gib_hour_usd, gpu_hour_usd, egress_gib_usd or storage_gib_month_usd (repeatable)
    #[arg(long = "price", env = "PINFOLD_PRICE", value_name = "NAME=USD", value_delimiter = ',', value_parser = price)]
    prices: Vec<(String, f64)>,
}

fn price(text: &str) -> Result<(String, f64), String> {
    let parsed = text.split_once('=').and_then(|(name, usd)| Some((name.trim(), usd.trim().parse().ok()?)));
    let (name, usd) = parsed.ok_or("give a name and dollars, such as cpu_hour_usd=0.05")?;
    Prices::default().set(name, usd).map(|()| (name.to_owned(), usd)).map_err(|invalid| invalid.to_string())
}

impl PriceOptions {
    pub fn table(&self) -> anyhow::Result<Prices> {
        let mut table = Prices::default();
        self.prices.iter().try_for_each(|(name, usd)| table.set(name, *usd))?;
        Ok(table)
    }
}
