//! The demo's workload: a small pipeline whose threads each lose their time in a different way.
//! It runs until its input ends.
//!
//! ```text
//! parser ──► enricher ──► ledger       parser computes, and waits for room in the queue
//!             │    │                   enricher waits for a lock and for the network
//!   tax-refresh    price-db            ledger waits for the disk; watchdog never wakes
//! ```

use std::hint::black_box;
use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

type Order = u64;

static TAX_RATE: Mutex<u64> = Mutex::new(0);

fn main() -> io::Result<()> {
    let prices = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let connection = TcpStream::connect(prices.local_addr()?)?;
    let (parsed, to_enrich) = mpsc::sync_channel(4);
    let (enriched, to_book) = mpsc::sync_channel(4);

    start("parser", move || parse_orders(&parsed))?;
    start("enricher", move || enrich_orders(&to_enrich, connection, &enriched))?;
    start("ledger", move || book_orders(&to_book))?;
    start("price-db", move || serve_prices(&prices))?;
    start("tax-refresh", || refresh_tax_rates())?;
    start("watchdog", || await_alarm())?;

    println!("ready");
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

fn start(name: &str, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name(name.to_owned());
    thread.spawn(|| work().inspect_err(|error| eprintln!("{error}"))).map(drop)
}

fn parse_orders(parsed: &SyncSender<Order>) -> io::Result<()> {
    let mut order = 1;
    loop {
        order = verify_signature(decompress(order));
        parsed.send(order).map_err(io::Error::other)?;
    }
}

#[inline(never)]
fn decompress(order: Order) -> Order {
    scramble(order, 600_000)
}

#[inline(never)]
fn verify_signature(order: Order) -> Order {
    scramble(order, 1_800_000)
}

fn enrich_orders(
    orders: &Receiver<Order>,
    mut prices: TcpStream,
    enriched: &SyncSender<Order>,
) -> io::Result<()> {
    orders.iter().try_for_each(|order| {
        let quoted = look_up_price(&mut prices, order)?;
        enriched.send(add_tax(quoted)).map_err(io::Error::other)
    })
}

#[inline(never)]
fn look_up_price(prices: &mut TcpStream, order: Order) -> io::Result<Order> {
    let mut message = order.to_le_bytes();
    prices.write_all(&message)?;
    prices.read_exact(&mut message)?;
    Ok(Order::from_le_bytes(message))
}

#[inline(never)]
fn add_tax(order: Order) -> Order {
    let rate = *TAX_RATE.lock().unwrap_or_else(PoisonError::into_inner);
    scramble(order ^ rate, 300_000)
}

fn book_orders(orders: &Receiver<Order>) -> io::Result<()> {
    let mut ledger = tempfile::tempfile()?;
    orders.iter().try_for_each(|order| {
        ledger.rewind()?;
        ledger.write_all(&order.to_le_bytes())?;
        ledger.sync_all()
    })
}

fn serve_prices(listener: &TcpListener) -> io::Result<()> {
    let (mut client, _) = listener.accept()?;
    let mut message = [0; 8];
    loop {
        client.read_exact(&mut message)?;
        thread::sleep(Duration::from_millis(15));
        client.write_all(&message)?;
    }
}

/// The flaw to find: it holds the lock while it downloads.
fn refresh_tax_rates() -> ! {
    loop {
        thread::sleep(Duration::from_millis(400));
        let mut rate = TAX_RATE.lock().unwrap_or_else(PoisonError::into_inner);
        *rate = download_tax_rate(*rate);
    }
}

#[inline(never)]
fn download_tax_rate(previous: u64) -> u64 {
    thread::sleep(Duration::from_millis(200));
    scramble(previous + 1, 1_000_000)
}

fn await_alarm() -> ! {
    loop {
        thread::park();
    }
}

fn scramble(mut value: u64, mut rounds: u32) -> u64 {
    while rounds > 0 {
        value ^= value << 13;
        value ^= value >> 7;
        rounds -= 1;
    }
    black_box(value)
}
