'use strict';
const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  { languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: ['tool/report/page/*.js'], languageOptions: { sourceType: 'script', globals: globals.browser } },
];
