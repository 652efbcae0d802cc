//! Go's test that the numbers of an RSA private key fit together.

use x509_parser::num_bigint::BigUint;

use super::values::is_positive;

/// `numbers` are n, e, d, p and q of RFC 8017, section 3.2, then dP, dQ and qInv if given.
pub(crate) fn fit_together(numbers: &[&[u8]], has_more_primes: bool) -> bool {
    let values = Vec::from_iter(numbers.iter().map(|bytes| BigUint::from_bytes_be(bytes)));
    let [n, e, d, p, q, crt_values @ ..] = values.as_slice() else {
        return false;
    };
    let one = BigUint::from(1_u8);
    if !numbers.iter().all(|bytes| is_positive(bytes)) || d >= n || *p <= one || *q <= one {
        return false;
    }
    if has_more_primes {
        // Go then signs with d alone, and checks each signature that it makes.
        let probe = BigUint::from(2_u8);
        return probe.modpow(&(d * e), n) == probe;
    }

    let (dp, dq) = (d % (p - &one), d % (q - &one));
    let inverts = |exponent: &BigUint, prime: &BigUint| exponent * e % (prime - &one) == one;
    let crt_values_fit = match crt_values {
        [given_dp, given_dq, q_inverse] => {
            (given_dp, given_dq) == (&dp, &dq) && q_inverse < p && q_inverse * q % p == one
        }
        // Go works them out itself if any is missing.
        _ => true,
    };
    let half = n.bits() / 2;
    let is_guessable = d.bits() <= half || (p.max(q) - p.min(q)).bits() + 100 <= half;
    p * q == *n && inverts(&dp, p) && inverts(&dq, q) && crt_values_fit && !is_guessable
}
