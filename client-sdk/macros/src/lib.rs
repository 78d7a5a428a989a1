//! The `#[jinni::task]` and `#[jinni::main]` attributes. Use them through the `jinni` crate.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Error, Item, ItemFn, ItemImpl, parse::Nothing, parse_macro_input};

/// Registers an `impl Task`, so that a runner can find the type by its name.
#[proc_macro_attribute]
pub fn task(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let item = parse_macro_input!(item as Item);
    let registration = match &item {
        Item::Impl(block) if block.trait_.is_some() => register(block),
        other => Err(Error::new_spanned(other, "#[jinni::task] goes on `impl Task for YourType`")),
    };
    let registration = registration.unwrap_or_else(Error::into_compile_error);
    quote!(#item #registration).into()
}

fn register(block: &ItemImpl) -> syn::Result<proc_macro2::TokenStream> {
    if !block.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &block.generics,
            "a task cannot be generic, since a host must find compiled code for it; \
             write one impl for each concrete type, such as `impl Task for Sum<f64>`",
        ));
    }
    let (task, private) = (&block.self_ty, quote!(::jinni::__private));
    Ok(quote! {
        const _: () = {
            static REGISTRATION: #private::Registration = #private::Registration::of::<#task>();

            #[#private::linkme::distributed_slice(#private::TASKS)]
            #[linkme(crate = #private::linkme)]
            static ENTRY: &#private::Registration = &REGISTRATION;

            impl #private::Registered for #task {
                fn registration() -> &'static #private::Registration {
                    &REGISTRATION
                }
            }
        };
    })
}

/// Marks the `main` of a program that submits tasks. On a host, the program then serves tasks in
/// place of running `main`.
///
/// An `async fn main` runs on a Tokio runtime.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let function = parse_macro_input!(item as ItemFn);
    if function.sig.ident != "main" {
        let error = Error::new_spanned(&function.sig.ident, "#[jinni::main] goes on `fn main`");
        let error = error.into_compile_error();
        return quote!(#function #error).into();
    }
    // Another runtime's attribute, such as `#[tokio::main]`, makes the inner function plain.
    let has_runtime = function.attrs.iter().any(|attribute| {
        attribute.path().segments.last().is_some_and(|segment| segment.ident == "main")
    });
    let call = match function.sig.asyncness {
        Some(_) if !has_runtime => quote!(::jinni::__private::block_on(main())),
        _ => quote!(main()),
    };
    let (visibility, output) = (&function.vis, &function.sig.output);
    quote! {
        #visibility fn main() #output {
            #function
            ::jinni::__private::enter();
            #call
        }
    }
    .into()
}
