// A Node plugin. It needs no npm install.

module.exports = {
  name: "calc_mean",
  description: "The mean of some numbers",
  params_schema: {
    numbers: { type: "array", items: { type: "number" }, minItems: 1, required: true },
  },
  idempotent: true,
  handler({ numbers }) {
    return { mean: numbers.reduce((sum, each) => sum + each) / numbers.length };
  },
};
