//! The attributes of the `jinni` crate. Use them through it.

mod function;
mod mapper;
mod registration;
mod setup;
mod task;

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Item, ItemFn, parse::Nothing, parse_macro_input};

/// Makes a task of a function, or registers an `impl Task`, so that a runner can find it by name.
///
/// A function may be async, may take a `TaskContext` first, and may return a value or any
/// `Result`. Calling it then builds a task to submit, whose type has the function's name.
/// `name::call(..)` runs the body in place.
#[proc_macro_attribute]
pub fn task(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let item = parse_macro_input!(item as Item);
    let expansion = match &item {
        Item::Fn(function) => task::of_function(function),
        Item::Impl(block) if task::is_task_impl(block) => task::of_impl(block),
        other => Err(Error::new_spanned(
            other,
            "#[jinni::task] goes on a function, or on `impl Task for YourType`",
        )),
    };
    or_unchanged(expansion, &item)
}

/// Makes a function the body of a parallel loop, for `Grid::par_range` and `Grid::par_iter`.
///
/// Its last parameter is the item. Calling it with the others builds the mapper. With
/// `reduce = |a, b| ...`, or a function's name, it also serves `map_reduce`.
#[proc_macro_attribute]
pub fn mapper(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let options = parse_macro_input!(arguments as mapper::Options);
    let item = parse_macro_input!(item as Item);
    or_unchanged(function_in(&item, "mapper").and_then(|it| mapper::expand(it, options)), &item)
}

/// Runs a function once in each runner, before its first task.
///
/// It takes nothing, may be async, and may return a `Result`. If it fails, that host is left out.
#[proc_macro_attribute]
pub fn setup(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let item = parse_macro_input!(item as Item);
    or_unchanged(function_in(&item, "setup").and_then(setup::expand), &item)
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

fn function_in<'a>(item: &'a Item, attribute: &str) -> syn::Result<&'a ItemFn> {
    match item {
        Item::Fn(function) => Ok(function),
        _ => Err(Error::new_spanned(item, format!("#[jinni::{attribute}] goes on a function"))),
    }
}

/// A refused item stays, so that its uses do not add errors of their own.
fn or_unchanged(
    expansion: syn::Result<proc_macro2::TokenStream>,
    item: &impl ToTokens,
) -> TokenStream {
    let refuse = |error: Error| {
        let error = error.into_compile_error();
        quote!(#item #error)
    };
    expansion.unwrap_or_else(refuse).into()
}
