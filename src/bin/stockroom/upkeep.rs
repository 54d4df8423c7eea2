//! The commands that walk over all the items of one tenant, or of all.

use anyhow::{Result, ensure};
use serde_json::json;
use stockroom::{Finding, InventoryRepository, Listing, Page};

use crate::args::{Options, PAGE, Reach};
use crate::exit::{Exit, Usage};
use crate::items::pages;
use crate::output::{self, Output, counted};
use crate::record;

struct Tenant {
    /// `None` is the default tenant.
    name: Option<String>,
    inventory: InventoryRepository,
}

pub fn sweep(options: &Options, reach: &Reach, out: &mut Output) -> Result<Exit> {
    let tenants = tenants(options, reach)?;
    let swept = walk("Sweeping", options, &tenants, InventoryRepository::sweep)?;
    let records = swept
        .iter()
        .map(|(tenant, item)| record::join([json!({ "tenant": tenant.name }), json!(item)]));
    let count = counted(swept.len(), "item", "items");
    let text = format!("Recorded lapsed holds on {count}.");
    out.result(&records.collect(), &[text])?;
    Ok(Exit::Done)
}

pub fn audit(options: &Options, reach: &Reach, repair: bool, out: &mut Output) -> Result<Exit> {
    let tenants = tenants(options, reach)?;
    // A mistyped tenant or location must not look like a clean bill of health.
    if let [only] = tenants.as_slice()
        && only.inventory.list(&options.listing())?.items.is_empty()
    {
        output::note("warning: there are no items here; check --tenant and --location");
    }
    let findings = walk("Auditing", options, &tenants, InventoryRepository::audit)?;
    if findings.is_empty() {
        out.result(&json!([]), &["No differences.".into()])?;
        return Ok(Exit::Done);
    }
    // Printed first, so that a repair that fails does not hide them.
    out.table([Ok(findings
        .iter()
        .map(|(tenant, it)| record::finding(tenant.name.as_deref(), it))
        .collect())])?;
    let count = counted(findings.len(), "item", "items");
    if repair {
        mend(&findings)?;
        out.remark(format!("Repaired {count}."));
    } else {
        out.remark(format!("Differences in {count}. --repair mends them."));
    }
    Ok(Exit::No)
}

fn mend(findings: &[(&Tenant, Finding)]) -> Result<()> {
    let bar = output::progress("Repairing", Some(findings.len() as u64));
    let by_tenant = findings.chunk_by(|(a, _), (b, _)| a.name == b.name);
    for batch in by_tenant.flat_map(|findings| findings.chunks(PAGE)) {
        let (tenant, _) = batch[0];
        let items = batch.iter().map(|(_, finding)| &finding.item);
        let repair = tenant.inventory.repair(items);
        repair.reason("audit --repair").run()?;
        bar.inc(batch.len() as u64);
    }
    Ok(())
}

fn tenants(options: &Options, reach: &Reach) -> Result<Vec<Tenant>> {
    // Clap misses the conflict when the two are on different sides of the command.
    ensure!(
        !(reach.all_tenants && options.tenant.is_some()),
        Usage::new("--all-tenants cannot be used with --tenant")
    );
    let root = options.open()?;
    let (name, inventory) = (options.tenant.clone(), root.clone());
    let mut tenants = vec![Tenant { name, inventory }];
    let mut more = reach.all_tenants;
    while more {
        let last = tenants.last().and_then(|tenant| tenant.name.as_deref());
        let names = root.tenants(last, PAGE)?;
        more = names.len() == PAGE;
        tenants.extend(
            names
                .into_iter()
                .map(|name| Tenant { inventory: root.tenant(&name), name: Some(name) }),
        );
    }
    Ok(tenants)
}

/// Gathers what `step` finds on each page of each tenant.
fn walk<'a, T>(
    task: &'static str,
    options: &Options,
    tenants: &'a [Tenant],
    step: impl Fn(&InventoryRepository, &Listing) -> stockroom::Result<Page<T>>,
) -> Result<Vec<(&'a Tenant, T)>> {
    let (spinner, mut found) = (output::progress(task, None), Vec::new());
    for (done, tenant) in tenants.iter().enumerate() {
        let pages = pages(options.listing(), |at| step(&tenant.inventory, &at));
        for (index, page) in pages.enumerate() {
            let (nth, all, items) = (done + 1, tenants.len(), index * PAGE);
            spinner.set_message(format!("tenant {nth} of {all}, past {items} items"));
            found.extend(page?.into_iter().map(|it| (tenant, it)));
        }
    }
    Ok(found)
}
