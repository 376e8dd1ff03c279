//! Priced calls: each reserves its greatest possible cost before it is sent, and pays its real cost when it has ended.

#[cfg(test)]
mod fuzz;
mod quote;
mod reply;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderValue, Response, header, request::Parts},
};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use pinfold_domain::{
    audit::AuditData,
    budget::{micros, usd},
    policy::{Decision, Price, Tokens},
    usage::PricedCall,
};

use self::{quote::Quote, reply::Counter};
use crate::{Sandbox, body::Upload, limits, record::Record, refusal::Refusal};

/// Money set aside for one call. Dropping it pays: nothing if the call was never sent, the counted tokens if the reply
/// gave them, and otherwise all of it.
pub(crate) struct Reservation {
    sandbox: Arc<Sandbox>,
    host: String,
    path: Option<String>,
    amount: i64,
    quote: Option<Quote>,
    pub is_sent: bool,
    tokens: Option<Tokens>,
}

impl Reservation {
    /// `None` for a call that costs nothing.
    pub async fn make(
        record: &Record,
        decision: &Decision,
        head: &mut Parts,
        upload: &mut Upload,
        is_websocket: bool,
    ) -> Result<Option<Self>, Refusal> {
        let sandbox = &record.sandbox;
        let deny =
            |why: &str| Refusal::denied(format!("the call cannot be priced: {why}")).under(decision.rule.as_ref());
        let (amount, quote) = match decision.price.as_deref() {
            Some(Price { request_usd: Some(price), .. }) => (micros(*price), None),
            Some(_) if is_websocket => return Err(deny("tokens are not counted on a WebSocket")),
            Some(Price { format: Some(format), models: Some(models), .. }) if !upload.is_end_stream() => {
                let seen = upload.read_up_to(limits::PRICED_BODY_BYTES, &head.headers, &sandbox.buffered_bytes).await?;
                let body = seen.whole().ok_or_else(|| deny("its body is compressed, or larger than 32 MiB"))?;
                let quote = Quote::new(*format, models, body).map_err(|why| deny(&why))?;
                upload.keep(seen);
                head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
                (quote.greatest_cost, Some(quote))
            }
            _ => return Ok(None),
        };
        if !sandbox.session.reserve(amount).await {
            let hint = if quote.is_some() { "lower the request's limit on output tokens, or " } else { "" };
            let detail =
                format!("the call may cost ${}, which the budget cannot cover; {hint}raise the budget", usd(amount));
            return Err(Refusal::over_budget(&detail).under(decision.rule.as_ref()));
        }
        let (sandbox, host, path) = (sandbox.clone(), record.entry.host.clone(), record.entry.path.clone());
        Ok(Some(Self { sandbox, host, path, amount, quote, is_sent: false, tokens: None }))
    }

    /// Counts the reply's tokens as it goes by.
    pub fn follow(self, response: Response<Body>) -> Response<Body> {
        let Some(quote) = &self.quote else { return response };
        let counter = Counter::new(quote.format, response.headers(), self.sandbox.buffered_bytes.clone());
        let left = response.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        response.map(|body| Body::new(Counted { body, left, open: Some((counter, self)) }))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let session = &self.sandbox.session;
        if !self.is_sent {
            return session.refund(self.amount);
        }
        let counted = self.quote.as_ref().zip(self.tokens.as_ref());
        let cost = counted.map_or(self.amount, |(quote, tokens)| quote.price.cost(tokens));
        let (input_tokens, output_tokens) = self.tokens.map(|tokens| (tokens.all_input(), tokens.output)).unzip();
        session.settle(self.amount, cost, [input_tokens.unwrap_or(0), output_tokens.unwrap_or(0)]);
        let call = PricedCall {
            host: std::mem::take(&mut self.host),
            path: self.path.take(),
            model: self.quote.take().map(|quote| quote.model),
            input_tokens,
            output_tokens,
            reserved_usd: usd(self.amount),
            cost_usd: usd(cost),
        };
        // The call itself is in the log already, and its cost is in the ledger whatever becomes of this.
        session.audit(AuditData::CallPriced(call)).ok();
    }
}

struct Counted {
    body: Body,
    /// Of the `Content-Length`. HTTP/1.1 asks for nothing after it, and a scrubbed body cannot tell that it has ended.
    left: Option<usize>,
    open: Option<(Counter, Reservation)>,
}

impl HttpBody for Counted {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let length = frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
        self.left = self.left.map(|left| left.saturating_sub(length));
        let is_last = self.left == Some(0) || self.body.is_end_stream();
        let has_ended = frame.is_none() || (matches!(frame, Some(Ok(_))) && is_last);
        if let Some((counter, _)) = &mut self.open {
            frame.iter().flatten().filter_map(Frame::data_ref).for_each(|data| counter.feed(data));
        }
        // Paid before the client sees the end, so that its next call finds the rest of the reservation free.
        if let Some((counter, mut reservation)) =
            self.open.take_if(|(counter, _)| has_ended || counter.has_seen_the_end())
        {
            reservation.tokens = counter.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
