import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      "no-undef": "off", // the type checker knows the browser's names
      "eqeqeq": "error",
      "prefer-const": "error",
      "max-len": ["error", 120],
      // Names come from pods and from DNS, so no text may become markup.
      "no-restricted-properties": ["error",
        {property: "innerHTML"}, {property: "outerHTML"}, {property: "insertAdjacentHTML"}],
    },
  },
];
