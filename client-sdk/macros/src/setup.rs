//! `#[jinni::setup]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, ItemFn};

use crate::{
    function::{Function, outcome},
    registration::entry,
};

pub fn expand(item: &ItemFn) -> syn::Result<TokenStream> {
    let function = Function::check(item, "set-up hook")?;
    if !item.sig.inputs.is_empty() {
        let message = "a set-up hook takes no parameters, since it runs before any task";
        return Err(Error::new_spanned(&item.sig.inputs, message));
    }
    let name = function.name();
    let call = outcome(&item.sig, quote!(#name()));
    let hook = quote! {
        ::jinni::__private::Hook {
            name: ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name)),
            run: || ::std::boxed::Box::pin(async { #call }),
        }
    };
    let entry = entry(quote!(HOOKS), quote!(::jinni::__private::Hook), hook);
    Ok(quote! {
        #item
        const _: () = { #entry };
    })
}
