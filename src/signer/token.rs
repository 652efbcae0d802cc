//! Makes, finds and uses the keys on one token. Nothing here deletes one.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::{Slot, SlotInfo, TokenInfo};
use cryptoki::types::AuthPin;

use super::{MODULE_VARIABLE, PIN_VARIABLE, Token, lock};
use crate::text::list_some;
use crate::x509::{KeyAlgorithm, KeyProvider, PublicKey, Signer, random, raw};

type Pair = (ObjectHandle, PublicKey);

impl Token {
    /// The keys that match `filter`.
    fn search(&self, filter: &[Attribute]) -> io::Result<Vec<Arc<dyn Signer>>> {
        let session = self.session()?;
        let pairs = key_pairs(&lock(&session), filter).map_err(self.failed("list the keys"))?;
        Ok(pairs
            .into_iter()
            .map(|pair| self.signer(&session, pair))
            .collect())
    }

    fn signer(&self, session: &SharedSession, (handle, public): Pair) -> Arc<dyn Signer> {
        Arc::new(Key {
            session: Arc::clone(session),
            token: self.clone(),
            handle,
            public,
        })
    }
}

impl KeyProvider for Token {
    fn generate(&self, label: &str, algorithm: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
        // Reuse a key that an interrupted run made, unless it could ever have left the token.
        let earlier = self.search(&[
            Attribute::Label(label.into()),
            Attribute::NeverExtractable(true),
        ])?;
        if let Some(key) = earlier
            .into_iter()
            .find(|key| key.public_key().algorithm() == Some(algorithm))
        {
            return Ok(key);
        }

        let rsa = |bits: u32| {
            let size = Attribute::ModulusBits(std::ffi::c_ulong::from(bits).into());
            (
                Mechanism::RsaPkcsKeyPairGen,
                vec![size, Attribute::PublicExponent(vec![1, 0, 1])],
            )
        };
        let (mechanism, mut public) = match (algorithm, raw::curve_of(algorithm)) {
            (_, Some(curve)) => (Mechanism::EccKeyPairGen, vec![Attribute::EcParams(curve)]),
            (KeyAlgorithm::Rsa2048, _) => rsa(2048),
            (KeyAlgorithm::Rsa3072, _) => rsa(3072),
            (KeyAlgorithm::Rsa4096, _) => rsa(4096),
            _ => {
                return Err(self.error(format!(
                    "a key on a token is RSA or ECDSA, not {algorithm}; give the keyset a `key`"
                )));
            }
        };
        let id = random::<20>().map_err(io::Error::other)?;
        let names = [
            Attribute::Token(true),
            Attribute::Label(label.into()),
            Attribute::Id(id.into()),
        ];
        public.extend(names.clone());
        public.extend([
            Attribute::Verify(true),
            Attribute::Encrypt(false),
            Attribute::Wrap(false),
        ]);
        let mut private = Vec::from(names);
        private.extend([
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Sign(true),
            Attribute::Decrypt(false),
            Attribute::Unwrap(false),
        ]);

        let shared = self.session()?;
        let session = lock(&shared);
        // nShield needs to be told that a public key is not private, and CloudHSM refuses to be.
        let open = [&public[..], &[Attribute::Private(false)]].concat();
        let made = match session.generate_key_pair(&mechanism, &open, &private) {
            Err(Error::Pkcs11(
                RvError::AttributeValueInvalid
                | RvError::AttributeTypeInvalid
                | RvError::AttributeReadOnly
                | RvError::TemplateInconsistent
                | RvError::ArgumentsBad,
                _,
            )) => session.generate_key_pair(&mechanism, &public, &private),
            made => made,
        };
        let made = made.and_then(|(public, private)| Ok((private, public_key(&session, public)?)));
        match made.map_err(self.failed("make a key"))? {
            (handle, Some(public)) => Ok(self.signer(&shared, (handle, public))),
            (_, None) => Err(self.error("the token does not give the new key's public half")),
        }
    }

    fn find(&self, key: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
        let mut all = self.search(&[])?.into_iter();
        Ok(all.find(|signer| signer.public_key() == key))
    }

    fn existing(&self) -> io::Result<Option<Arc<dyn Signer>>> {
        let label = self.uri.get("object").map(Vec::from).map(Attribute::Label);
        let id = self.uri.get("id").map(|id| Attribute::Id(id.into()));
        let filter = Vec::from_iter(label.into_iter().chain(id));
        if filter.is_empty() {
            return Ok(None);
        }
        let mut keys = self.search(&filter)?;
        match keys.len() {
            0 => Err(self.error(
                "the token has no such RSA or ECDSA key pair; correct the URI, or drop object= and id= to have a key made",
            )),
            1 => Ok(keys.pop()),
            _ => Err(self.error("several keys match; add id= to the URI")),
        }
    }
}

/// Each private key that can sign and matches `filter`, with its public half. A private ECDSA key
/// does not tell its point, so that comes from the public key with the same id, or else label.
fn key_pairs(session: &Session, filter: &[Attribute]) -> Result<Vec<Pair>, Error> {
    let class = Attribute::Class(ObjectClass::PRIVATE_KEY);
    let template = [&[class, Attribute::Sign(true)], filter].concat();
    let mut pairs = Vec::new();
    for private in session.find_objects(&template)? {
        if let Some(public) = public_key(session, private)? {
            pairs.push((private, public));
            continue;
        }
        let names = session.get_attributes(private, &[AttributeType::Id, AttributeType::Label])?;
        let Some(name) = names
            .into_iter()
            .find(|name| *name != Attribute::Id(Vec::new()))
        else {
            continue;
        };
        for object in session.find_objects(&[Attribute::Class(ObjectClass::PUBLIC_KEY), name])? {
            pairs.extend(public_key(session, object)?.map(|public| (private, public)));
        }
    }
    Ok(pairs)
}

fn public_key(session: &Session, object: ObjectHandle) -> Result<Option<PublicKey>, Error> {
    let kinds = [
        AttributeType::Modulus,
        AttributeType::PublicExponent,
        AttributeType::EcParams,
        AttributeType::EcPoint,
    ];
    Ok(match &session.get_attributes(object, &kinds)?[..] {
        [
            Attribute::Modulus(modulus),
            Attribute::PublicExponent(exponent),
            ..,
        ] => raw::rsa_key(modulus, exponent),
        [.., Attribute::EcParams(curve), Attribute::EcPoint(point)] => raw::ecdsa_key(curve, point),
        _ => None,
    })
}

struct Key {
    session: SharedSession,
    token: Token,
    handle: ObjectHandle,
    public: PublicKey,
}

impl Signer for Key {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        let prehashed = raw::prehashed(&self.public, message);
        // Many tokens cannot hash, and some allow a key only the mechanism that does.
        let is_rsa = self.public.rsa_bits().is_some();
        let ecdsa = |hashing| [(Mechanism::Ecdsa, &*prehashed), (hashing, message)];
        let ways = match self.public.algorithm() {
            _ if is_rsa => [
                (Mechanism::Sha256RsaPkcs, message),
                (Mechanism::RsaPkcs, &prehashed),
            ],
            Some(KeyAlgorithm::EcdsaP256) => ecdsa(Mechanism::EcdsaSha256),
            Some(KeyAlgorithm::EcdsaP384) => ecdsa(Mechanism::EcdsaSha384),
            _ => ecdsa(Mechanism::EcdsaSha512),
        };

        let session = lock(&self.session);
        let rule = session.get_attributes(self.handle, &[AttributeType::AlwaysAuthenticate]);
        let needs_login = rule.is_ok_and(|rule| rule == [Attribute::AlwaysAuthenticate(true)]);
        let sign = |(mechanism, data): &(Mechanism<'_>, &[u8])| {
            if !needs_login {
                return session
                    .sign(mechanism, self.handle, data)
                    .map_err(self.token.failed("sign"));
            }
            // The login must come once the operation has begun, and cryptoki lets us act at that
            // point only in a signature that is made in parts.
            let action = "sign in parts, which a key with CKA_ALWAYS_AUTHENTICATE needs (use a key without that rule, or an RSA key)";
            let failed = self.token.failed(action);
            session.sign_init(mechanism, self.handle).map_err(&failed)?;
            self.token.log_in(&session, UserType::ContextSpecific)?;
            session
                .sign_update(data)
                .and_then(|()| session.sign_final())
                .map_err(failed)
        };
        let signature = sign(&ways[0]).or_else(|first| sign(&ways[1]).map_err(|_| first))?;
        Ok(if is_rsa {
            signature
        } else {
            raw::ecdsa_signature(&signature)
        })
    }
}

// Loads the module, finds a token and logs in to it.

/// A session serves one thread at a time.
type SharedSession = Arc<Mutex<Session>>;

/// What all the tokens of one module share.
#[derive(Default)]
pub(super) struct Logins {
    state: Mutex<State>,
    /// Why a login failed. A token locks itself after a few of those, so there is no second try.
    refusal: Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    library: Option<Pkcs11>,
    sessions: HashMap<Slot, SharedSession>,
}

impl Token {
    /// A session on the token, logged in.
    fn session(&self) -> io::Result<SharedSession> {
        let mut state = lock(&self.pkcs11.logins.state);
        let library = match &state.library {
            Some(library) => library.clone(),
            None => state.library.insert(self.load()?).clone(),
        };
        let (slot, token) = self.locate(&library)?;
        // A token that was unplugged, or a network module that timed out, has ended the session.
        let is_open = |session: &&SharedSession| lock(session).get_session_info().is_ok();
        if let Some(session) = state.sessions.get(&slot).filter(is_open) {
            return Ok(Arc::clone(session));
        }

        let session = if token.write_protected() {
            library.open_ro_session(slot)
        } else {
            library.open_rw_session(slot)
        };
        let session = session.map_err(self.failed("open a session"))?;
        if token.login_required() {
            if self.pkcs11.pin.is_none() && !token.protected_authentication_path() {
                return Err(self.error(format!("the token needs a PIN; set {PIN_VARIABLE}")));
            }
            self.log_in(&session, UserType::User)?;
        }
        let session = Arc::new(Mutex::new(session));
        state.sessions.insert(slot, Arc::clone(&session));
        Ok(session)
    }

    fn load(&self) -> io::Result<Pkcs11> {
        let Some(path) = &self.pkcs11.module else {
            let reason = format!(
                "no PKCS#11 module was given; set {MODULE_VARIABLE} to the path of the token's library"
            );
            return Err(self.error(reason));
        };
        let library = Pkcs11::new(path).map_err(|error| {
            let path = path.display();
            self.error(format!(
                "cannot load {path} as a PKCS#11 module: {error}; check {MODULE_VARIABLE}"
            ))
        })?;
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => Ok(library),
            Err(error) => {
                let failed = self.failed("start the module, which may lack its configuration");
                Err(failed(error))
            }
        }
    }

    fn log_in(&self, session: &Session, user: UserType) -> io::Result<()> {
        let mut refusal = lock(&self.pkcs11.logins.refusal);
        if let Some(refusal) = &*refusal {
            return Err(io::Error::other(refusal.clone()));
        }
        let pin = self.pkcs11.pin.as_ref();
        let pin = pin.map(|pin| AuthPin::from(pin.as_str()));
        let login = match session.login(user, pin.as_ref()) {
            Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
            Err(Error::Pkcs11(
                RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                _,
            )) => {
                let reason = format!(
                    "the token refused the PIN, which was tried once; correct {PIN_VARIABLE} before the next run, since more tries may lock the token"
                );
                Err(self.error(reason))
            }
            Err(Error::Pkcs11(RvError::PinLocked, _)) => {
                Err(self.error("the PIN is locked; have the token's security officer reset it"))
            }
            Err(error) => Err(self.failed("log in")(error)),
        };
        login.inspect_err(|error| *refusal = Some(error.to_string()))
    }

    /// Exactly one token must match, or the PIN might go to the wrong one.
    fn locate(&self, library: &Pkcs11) -> io::Result<(Slot, TokenInfo)> {
        let uri = &self.uri;
        let list = |slot| Ok((slot, library.get_token_info(slot)?));
        let tokens = library
            .get_slots_with_initialized_token()
            .and_then(|slots| slots.into_iter().map(list).collect::<Result<Vec<_>, _>>())
            .map_err(self.failed("list the tokens"))?;
        let labels = Vec::from_iter(tokens.iter().map(|(_, each)| format!("`{}`", each.label())));

        let module = library
            .get_library_info()
            .map_err(self.failed("describe the module"))?;
        let version = module.library_version();
        let is_version = uri.get("library-version").is_none_or(|wanted| {
            let (major, minor) = (version.major(), version.minor());
            wanted == format!("{major}.{minor}").as_bytes()
                || (minor == 0 && wanted == major.to_string().as_bytes())
        });
        let mut matching = tokens.into_iter().filter(|(slot, token)| {
            let reader = library.get_slot_info(*slot);
            let of_reader = |text: fn(&SlotInfo) -> &str| reader.as_ref().map_or("", text);
            let attributes = [
                ("token", token.label()),
                ("manufacturer", token.manufacturer_id()),
                ("model", token.model()),
                ("serial", token.serial_number()),
                ("slot-id", &slot.id().to_string()),
                ("slot-description", of_reader(SlotInfo::slot_description)),
                ("slot-manufacturer", of_reader(SlotInfo::manufacturer_id)),
                ("library-description", module.library_description()),
                ("library-manufacturer", module.manufacturer_id()),
            ];
            is_version
                && attributes.iter().all(|(name, value)| {
                    uri.get(name)
                        .is_none_or(|wanted| wanted == value.as_bytes())
                })
        });
        match (matching.next(), matching.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), Some(_)) => Err(self.error("several tokens match; add serial= to the URI")),
            (None, _) if labels.is_empty() => Err(self.error(
                "the module has no token; connect it, and check the module's configuration",
            )),
            (None, _) => Err(self.error(format!(
                "no token matches; the module has {}",
                list_some(&labels)
            ))),
        }
    }

    /// cryptoki's own text for a return value is a paragraph of the standard, so the name is given.
    fn failed(&self, action: &str) -> impl Fn(Error) -> io::Error {
        move |error| match error {
            Error::Pkcs11(value, _) => {
                self.error(format!("cannot {action}: the module answered {value:?}"))
            }
            error => self.error(format!("cannot {action}: {error}")),
        }
    }
}
