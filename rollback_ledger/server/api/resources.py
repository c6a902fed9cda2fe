"""Routes for resources."""

from fastapi import APIRouter

router = APIRouter(tags=["Resources"])
