// The page loads uPlot as a plain script, from cli/web/vendor.
import plot from "uplot";

declare global {
  const uPlot: typeof plot;
  type uPlot = plot;
  namespace uPlot {
    type Options = plot.Options;
  }
}
