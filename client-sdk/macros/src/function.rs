//! A function whose arguments travel: what it may look like, and the type that carries them.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Error, FnArg, GenericArgument, Ident, Index, ItemFn, Pat, PatType, PathArguments, ReturnType,
    Safety, Signature, Type, spanned::Spanned,
};

/// The longest tuple that serde knows.
const MAX_CARRIED: usize = 16;

/// A function that has passed the checks.
pub struct Function<'a> {
    item: &'a ItemFn,
    context: Option<&'a Type>,
    /// Those after the context.
    pub parameters: Vec<&'a PatType>,
}

impl<'a> Function<'a> {
    /// `noun` is what messages call it.
    pub fn check(item: &'a ItemFn, noun: &str) -> syn::Result<Self> {
        let signature = &item.sig;
        if let Some(receiver) = signature.receiver() {
            let message = format!(
                "a {noun} cannot be a method; move it out of the impl, and pass what it needs as \
                 parameters"
            );
            return Err(Error::new_spanned(receiver, message));
        }
        if let Safety::Unsafe(token) = &signature.safety {
            let message = format!("a {noun} cannot be `unsafe`, since a host calls it unchecked");
            return Err(Error::new_spanned(token, message));
        }
        let typed = |input: &'a FnArg| match input {
            FnArg::Typed(parameter) => Some(parameter),
            FnArg::Receiver(_) => None,
        };
        let mut parameters: Vec<_> = signature.inputs.iter().filter_map(typed).collect();
        let has_context = parameters.first().is_some_and(|first| is_context(&first.ty));
        let context = has_context.then(|| &*parameters.remove(0).ty);
        if let Some(late) = parameters.iter().find(|it| is_context(&it.ty)) {
            return Err(Error::new_spanned(late, "the `TaskContext` must be the first parameter"));
        }
        if let Some(extra) = parameters.get(MAX_CARRIED) {
            let message =
                format!("a {noun} takes at most {MAX_CARRIED} parameters; put some in a struct");
            return Err(Error::new_spanned(extra, message));
        }
        let is_opaque = |token: &TokenTree| matches!(token, TokenTree::Ident(it) if it == "impl");
        let generic = signature.generics.type_params().map(Spanned::span).next();
        let generic = generic
            .or(signature.generics.const_params().map(Spanned::span).next())
            .or(tokens(&signature.inputs).into_iter().find(is_opaque).map(|it| it.span()))
            .or(tokens(&signature.output).into_iter().find(is_opaque).map(|it| it.span()));
        if let Some(span) = generic {
            let message = format!(
                "a {noun} cannot be generic, since a host must find compiled code for it; write \
                 one for each concrete type, which may all call one generic function"
            );
            return Err(Error::new(span, message));
        }
        Ok(Self { item, context, parameters })
    }

    pub fn name(&self) -> &Ident {
        &self.item.sig.ident
    }

    /// The type of what it returns, less any `Result`.
    pub fn output(&self) -> syn::Result<TokenStream> {
        let signature = &self.item.sig;
        if let ReturnType::Type(_, returned) = &signature.output {
            // An error may borrow: it is turned into text where it arises.
            require_owned(success(returned).unwrap_or(returned))?;
        }
        let returned = as_returned(signature);
        Ok(quote_spanned!(output_span(signature)=> #returned::Output))
    }

    /// Calls the body, given the context as a reference. The expression is a `TaskResult`.
    pub fn call(&self, context: TokenStream, arguments: &[TokenStream]) -> TokenStream {
        let context = self.context.map(|wanted| match referent(wanted) {
            Some(_) => context,
            None => quote!(::core::clone::Clone::clone(#context)),
        });
        let arguments = context.iter().chain(arguments);
        outcome(&self.item.sig, quote!(Self::call(#(#arguments),*)))
    }

    /// A type that holds the first parameters as `types`, and a function that builds it. Both take
    /// the function's name, which a struct with named fields leaves free for values.
    pub fn carrier(&self, types: &[TokenStream]) -> TokenStream {
        let ItemFn { attrs, vis, sig, block, .. } = self.item;
        let (name, private) = (self.name(), quote!(::jinni::__private));
        let label = name.to_string();
        let names: Vec<_> = self.parameters.iter().zip(0..types.len()).map(name_of).collect();
        let fields = types.iter().map(|it| quote_spanned!(it.span()=> #private::Argument<#it>));
        let tuple = quote!((#(#fields,)*));
        let indices = (0..types.len()).map(Index::from);
        let (for_callers, for_body): (Vec<_>, Vec<_>) = attrs.iter().partition(|attribute| {
            ["doc", "deprecated"].iter().any(|name| attribute.path().is_ident(name))
        });
        let lints = for_body.iter().filter(|attribute| attribute.path().is_ident("allow"));
        let body = Signature { ident: Ident::new("call", name.span()), ..sig.clone() };
        let summary = format!("The arguments of [`{name}()`], ready to travel.");
        quote_spanned! {pointing_at(sig.paren_token.span.join())=>
            #[doc = #summary]
            #[allow(non_camel_case_types, clippy::type_complexity)]
            #[must_use = "this only describes the work; give it to a grid"]
            #vis struct #name {
                arguments: #tuple,
            }

            #(#for_callers)*
            #(#lints)*
            #vis fn #name(#(#names: #types),*) -> #name {
                #name { arguments: (#(#private::Argument(#names),)*) }
            }

            impl #name {
                /// Runs the function's body here and now.
                #(#for_body)*
                #vis #body #block
            }

            impl #private::serde::Serialize for #name {
                fn serialize<__S: #private::serde::Serializer>(
                    &self,
                    __serializer: __S,
                ) -> ::core::result::Result<__S::Ok, __S::Error> {
                    #private::serde::Serialize::serialize(&self.arguments, __serializer)
                }
            }

            impl<'de> #private::serde::Deserialize<'de> for #name {
                fn deserialize<__D: #private::serde::Deserializer<'de>>(
                    __deserializer: __D,
                ) -> ::core::result::Result<Self, __D::Error> {
                    #private::serde::Deserialize::deserialize(__deserializer)
                        .map(|__arguments| Self { arguments: __arguments })
                }
            }

            // The idle lifetime puts off each check until the trait is used.
            impl ::core::clone::Clone for #name where for<'a> #tuple: ::core::clone::Clone {
                fn clone(&self) -> Self {
                    Self { arguments: ::core::clone::Clone::clone(&self.arguments) }
                }
            }

            impl ::core::fmt::Debug for #name where #(for<'a> #types: ::core::fmt::Debug),* {
                fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    __f.debug_tuple(#label)#(.field(&self.arguments.#indices.0))*.finish()
                }
            }
        }
    }
}

/// The carrier's field for the parameter at `index`.
pub fn carried(index: usize) -> TokenStream {
    let index = Index::from(index);
    quote!(self.arguments.#index.0)
}

/// Turns `call`, of a function with this signature, into an expression of type `TaskResult`.
pub fn outcome(signature: &Signature, call: TokenStream) -> TokenStream {
    let wait = signature.asyncness.map(|_| quote!(.await));
    let returned = as_returned(signature);
    quote! {
        #returned::into_result(#call #wait).map_err(|__error| {
            #[allow(unused_imports)]
            use ::jinni::__private::ExplainByDisplay as _;
            ::jinni::__private::Raised(__error).explain()
        })
    }
}

/// Whether it returns a `Result` is left to the compiler, which sees through aliases.
fn as_returned(signature: &Signature) -> TokenStream {
    let returned = match &signature.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, returned) => returned.to_token_stream(),
    };
    quote_spanned! {output_span(signature)=>
        <#returned as ::jinni::__private::Returned<{
            #[allow(unused_imports)]
            use ::jinni::__private::NoResult as _;
            <::jinni::__private::Shape<#returned>>::IS_RESULT
        }>>
    }
}

fn output_span(signature: &Signature) -> Span {
    match &signature.output {
        ReturnType::Default => Span::call_site(),
        ReturnType::Type(_, returned) => pointing_at(returned.span()),
    }
}

/// Errors in code with this span point at the user's, and lints still know it for a macro's.
fn pointing_at(place: Span) -> Span {
    Span::call_site().located_at(place)
}

/// Refuses a type that borrows.
pub fn require_owned(kind: &Type) -> syn::Result<()> {
    let borrows = |pair: &[TokenTree]| match pair {
        [TokenTree::Punct(mark), next] => {
            mark.as_char() == '&' || (mark.as_char() == '\'' && next.to_string() != "static")
        }
        _ => false,
    };
    if tokens(kind).windows(2).any(borrows) {
        let message = "a borrowed value cannot travel to another machine; use an owned type, such \
                       as `String` for `&str` or `Vec<T>` for `&[T]`";
        return Err(Error::new_spanned(kind, message));
    }
    Ok(())
}

/// The `T` of `&T`.
pub fn referent(kind: &Type) -> Option<&Type> {
    match ungrouped(kind) {
        Type::Reference(reference) if reference.mutability.is_none() => Some(&reference.elem),
        _ => None,
    }
}

/// The `T` of `Result<T, E>`.
fn success(kind: &Type) -> Option<&Type> {
    let Type::Path(kind) = ungrouped(kind) else { return None };
    let last = kind.path.segments.last().filter(|last| last.ident == "Result")?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    match generics.args.first()? {
        GenericArgument::Type(success) => Some(success),
        _ => None,
    }
}

/// A type that came through `macro_rules!` is wrapped in an invisible group.
fn ungrouped(kind: &Type) -> &Type {
    match kind {
        Type::Group(group) => ungrouped(&group.elem),
        other => other,
    }
}

fn is_context(kind: &Type) -> bool {
    matches!(
        ungrouped(referent(kind).unwrap_or(kind)),
        Type::Path(it) if it.path.segments.last().is_some_and(|last| last.ident == "TaskContext")
    )
}

fn name_of((parameter, index): (&&PatType, usize)) -> Ident {
    match &*parameter.pat {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => format_ident!("argument_{index}", span = Span::mixed_site()),
    }
}

/// Every token, with groups opened.
fn tokens(syntax: &impl ToTokens) -> Vec<TokenTree> {
    let open = |token| match token {
        TokenTree::Group(group) => [vec![group.clone().into()], tokens(&group.stream())].concat(),
        other => vec![other],
    };
    syntax.to_token_stream().into_iter().flat_map(open).collect()
}
