//! `#[jinni::task]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, ImplItem, ItemFn, ItemImpl};

use crate::{
    function::{Function, carried, require_owned},
    registration,
};

/// The trait may have been imported under another name, so its method counts too.
pub fn is_task_impl(block: &ItemImpl) -> bool {
    let is_execute = |item: &_| matches!(item, ImplItem::Fn(it) if it.sig.ident == "execute");
    block.trait_.as_ref().is_some_and(|(path, _)| {
        path.segments.last().is_some_and(|last| last.ident == "Task")
            || block.items.iter().any(is_execute)
    })
}

pub fn of_impl(block: &ItemImpl) -> syn::Result<TokenStream> {
    if !block.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &block.generics,
            "a task cannot be generic, since a host must find compiled code for it; \
             write one impl for each concrete type, such as `impl Task for Sum<f64>`",
        ));
    }
    let registration = register(&block.self_ty);
    Ok(quote!(#block #registration))
}

pub fn of_function(item: &ItemFn) -> syn::Result<TokenStream> {
    let function = Function::check(item, "task")?;
    let types = function.parameters.iter().map(|parameter| &parameter.ty);
    types.clone().try_for_each(|kind| require_owned(kind))?;
    let carrier = function.carrier(&types.map(ToTokens::to_token_stream).collect::<Vec<_>>());
    let arguments: Vec<_> = (0..function.parameters.len()).map(carried).collect();
    let call = function.call(quote!(&__context), &arguments);
    let (name, output) = (function.name(), function.output()?);
    let registration = register(name);
    Ok(quote! {
        #carrier
        #registration

        impl ::jinni::Task for #name {
            type Output = #output;

            async fn execute(
                self,
                __context: ::jinni::TaskContext,
            ) -> ::jinni::TaskResult<Self::Output> {
                #call
            }
        }
    })
}

fn register(task: &impl ToTokens) -> TokenStream {
    registration::register(task.to_token_stream(), quote!(of::<#task>()))
}
