//! `#[jinni::mapper]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, Ident, ItemFn, Token,
    parse::{Parse, ParseStream},
    spanned::Spanned,
};

use crate::{
    function::{Function, carried, referent, require_owned},
    registration::register,
};

pub struct Options {
    reduce: Option<Expr>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        if input.is_empty() {
            return Ok(Self { reduce: None });
        }
        let start = input.span();
        if !input.parse::<Ident>().is_ok_and(|name| name == "reduce") {
            return Err(Error::new(start, "the only option is `reduce = |a, b| ...`"));
        }
        input.parse::<Token![=]>()?;
        let reduce = Some(input.parse()?);
        input.parse::<Option<Token![,]>>()?;
        Ok(Self { reduce })
    }
}

pub fn expand(item: &ItemFn, Options { reduce }: Options) -> syn::Result<TokenStream> {
    let function = Function::check(item, "mapper")?;
    if let Some(token) = item.sig.asyncness {
        let message = "a mapper cannot be async; for work that waits, use #[jinni::task]";
        return Err(Error::new_spanned(token, message));
    }
    let Some((last, shared)) = function.parameters.split_last() else {
        return Err(Error::new_spanned(&item.sig, "a mapper's last parameter is the item to map"));
    };
    let item_type = &last.ty;
    require_owned(item_type)?;

    let (mut types, mut arguments) = (Vec::new(), Vec::new());
    for (index, parameter) in shared.iter().enumerate() {
        let (kind, field, span) = (&parameter.ty, carried(index), parameter.ty.span());
        require_owned(referent(kind).unwrap_or(kind))?;
        let (kind, argument) = match referent(kind) {
            Some(lent) => (owned(lent), quote!(&#field)),
            None => (quote!(#kind), quote_spanned!(span=> ::core::clone::Clone::clone(&#field))),
        };
        types.push(kind);
        arguments.push(argument);
    }
    arguments.push(quote!(__item));

    let carrier = function.carrier(&types);
    let call = function.call(quote!(__context), &arguments);
    let (name, output) = (function.name(), function.output()?);
    let registration = register(name.to_token_stream(), quote!(of_mapper::<#name>()));
    let reducer = reduce.as_ref().map(|_| quote!(impl ::jinni::parallel::Reducer for #name {}));
    let reduce = reduce.map_or(quote!(None), |reduce| quote!(Some(#reduce)));
    Ok(quote! {
        #carrier
        #registration
        #reducer

        impl ::jinni::parallel::Mapper for #name {
            type Item = #item_type;
            type Output = #output;

            const REDUCE: ::core::option::Option<fn(Self::Output, Self::Output) -> Self::Output> =
                ::core::option::Option::#reduce;

            #[inline]
            fn apply(
                &self,
                __context: &::jinni::TaskContext,
                __item: Self::Item,
            ) -> ::jinni::TaskResult<Self::Output> {
                #call
            }
        }
    })
}

/// What a mapper keeps, to lend a `&lent` to each call. `ToOwned` would ask for `Clone`.
fn owned(lent: &syn::Type) -> TokenStream {
    match lent {
        syn::Type::Slice(syn::TypeSlice { elem, .. }) => quote!(::std::vec::Vec<#elem>),
        syn::Type::Path(it) => match it.path.segments.last() {
            Some(last) if last.ident == "str" => quote!(::std::string::String),
            Some(last) if last.ident == "Path" => quote!(<#lent as ::std::borrow::ToOwned>::Owned),
            _ => quote!(#lent),
        },
        _ => quote!(#lent),
    }
}
