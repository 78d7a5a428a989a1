//! Entries in the tables that the linker gathers.

use proc_macro2::TokenStream;
use quote::quote;

/// Adds `value`, of type `kind`, to the SDK's `table`.
pub fn entry(table: TokenStream, kind: TokenStream, value: TokenStream) -> TokenStream {
    quote! {
        #[::jinni::__private::linkme::distributed_slice(::jinni::__private::#table)]
        #[linkme(crate = ::jinni::__private::linkme)]
        static __JINNI_ENTRY: #kind = #value;
    }
}

/// Lists `registration` among the program's tasks, as that of the type `owner`.
pub fn register(owner: TokenStream, registration: TokenStream) -> TokenStream {
    let private = quote!(::jinni::__private);
    let entry = entry(quote!(TASKS), quote!(&#private::Registration), quote!(&REGISTRATION));
    quote! {
        const _: () = {
            static REGISTRATION: #private::Registration = #private::Registration::#registration;
            #entry

            impl #private::Registered for #owner {
                fn registration() -> &'static #private::Registration {
                    &REGISTRATION
                }
            }
        };
    }
}
